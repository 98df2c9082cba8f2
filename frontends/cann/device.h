/* Devices, and each thread's current context. */
#ifndef CANN_DEVICE_H
#define CANN_DEVICE_H

#include "handle.h"

struct cann_context {
    struct cann_object object;
    int32_t device;
    bool is_default;
    _Atomic(aclrtStream) default_stream; /* made on first use, and destroyed with the context */
};

aclError cann_device_check(int32_t device);

/* Hold this thread's context. Null means ACL_ERROR_RT_CONTEXT_NULL. */
struct cann_context *cann_context_hold(void);

#endif
