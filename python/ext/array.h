/* Arrays as views of the library, with no copy: through DLPack or the buffer protocol. Their
 * memory lasts with the call's work. */
#ifndef PYTHON_ARRAY_H
#define PYTHON_ARRAY_H

#include "call.h"

#define WRITE SLEY_ACCESS_READ_WRITE
#define READ SLEY_ACCESS_READ

/* A zeroed view once the call has failed. */
sley_tensor take_tensor(struct call *call, const char *name, sley_access access);

/* The same, written to `storage`; null for None. */
const sley_tensor *take_optional(struct call *call, sley_tensor *storage, const char *name,
                                 sley_access access);

/* One array, or a list or tuple of them, in which None is a zeroed view. None gives null. */
sley_tensor *take_tensors(struct call *call, const char *name, sley_access access, int64_t *count);

/* The elements of a C-contiguous array. */
struct span {
    const char *name;
    void *data;
    size_t count;
    sley_dtype dtype;
};

/* It must be in the kind of memory that the call's stream works on. */
struct span take_span(struct call *call, const char *name, sley_access access);

#endif
