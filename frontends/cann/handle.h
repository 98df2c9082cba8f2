/* The handles that programs get. A handle is not an address but a slot's number and generation, so
 * checking one touches no freed memory, and a stale one stays stale. Nothing here takes a lock. */
#ifndef CANN_HANDLE_H
#define CANN_HANDLE_H

#include "error.h"

enum cann_kind {
    CANN_CONTEXT,
    CANN_STREAM,
    CANN_EVENT,
    CANN_TENSOR,
    CANN_TENSOR_LIST,
    CANN_INT_ARRAY,
    CANN_EXECUTOR,
    CANN_COMM
};

/* The first member of everything that has a handle. An object lasts while its handle is open or
 * anyone holds it. */
struct cann_object {
    void *handle;
    void (*finish)(void *object); /* optional: frees what the object owns */
};

/* A zeroed object of `bytes`, held by the caller and not yet open. Null means SLEY_ENOMEM. */
void *cann_new(enum cann_kind kind, size_t bytes, void (*finish)(void *object));

/* Open a new object, release it, and return its handle. */
void *cann_publish(void *object);

/* The object behind an open handle, held. Null means SLEY_EINVAL, with a message about `name`;
 * without a name there is no message. */
void *cann_hold(const void *handle, enum cann_kind kind, const char *name);

/* Hold the next open object of a kind, or give null. `*cursor` starts at 0. */
void *cann_hold_next(enum cann_kind kind, uint32_t *cursor);

/* Null is ignored. */
void cann_release(void *object);

/* Make a held object's handle stale. Of threads that race to do so, one succeeds. */
sley_status cann_close(void *object, const char *name);

/* Hold, close and release. */
sley_status cann_destroy(const void *handle, enum cann_kind kind, const char *name);

#endif
