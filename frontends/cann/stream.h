/* The objects behind aclrtStream. */
#ifndef CANN_STREAM_H
#define CANN_STREAM_H

#include "handle.h"

struct cann_stream {
    struct cann_object object;
    sley_stream *queue;
    int32_t device;
};

/* Hold a stream; NULL is the current context's default one. */
aclError cann_stream_hold(aclrtStream handle, struct cann_stream **stream);

#endif
