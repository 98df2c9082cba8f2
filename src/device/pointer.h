/* What memory a pointer is in, according to a driver that the process has already loaded. */
#ifndef SLEY_DEVICE_POINTER_H
#define SLEY_DEVICE_POINTER_H

#include "base/tensor.h"

/* Refuse a span that is not empty, unless both its ends are on `device` or pinned. A kernel that
 * touched anything else would break the whole process's use of the GPU. */
sley_status sley_device_check_span(int device, struct sley_span span, const char *name);

/* Refuse an address that the host cannot touch because it is on a GPU. */
sley_status sley_device_check_host(uintptr_t address, const char *name);

#endif
