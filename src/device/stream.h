/* A wrapped CUDA stream, and the table that it carries. */
#ifndef SLEY_DEVICE_STREAM_H
#define SLEY_DEVICE_STREAM_H

#include "stream/backend.h"

#include <stdatomic.h>

extern const struct sley_backend sley_cuda_backend;

struct sley_cuda_stream {
    const struct sley_backend *backend;
    void *handle;
    int device;
    /* The communicator that last used it, which may have gone since. */
    _Atomic(sley_comm *) comm;
    _Atomic uint64_t serial;
};

static inline struct sley_cuda_stream *sley_cuda_stream(sley_stream *stream)
{
    return (struct sley_cuda_stream *)(void *)stream;
}

#endif
