/* GPUs. Their arrays and streams go through the same calls as the host's. */
#include "module.h"
#include "take.h"

FUNCTION(stream_wrap_cuda)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): Python has a cudaStream_t only as a number */
    void *cuda_stream = (void *)(uintptr_t)take_size(call, "cuda_stream");
    int device = take_int(call, "device");
    sley_stream *stream = NULL;
    if (!SUCCEEDS(call, sley_stream_wrap_cuda(&stream, cuda_stream, device)))
        return NULL;
    struct handle *handle = handle_new(&stream_kind, stream, NULL, NULL);
    if (handle)
        handle->memory = SLEY_MEMORY_CUDA;
    return (PyObject *)handle;
}

FUNCTION(comm_attach_cuda)
{
    struct handle *comm = take_handle(call, &comm_kind);
    take_collective_turn(call, comm);
    call->queues = true; /* a group records it */
    int device = take_int(call, "device");
    sley_cuda_options options = {.size = sizeof options};
    options.staging_bytes = take_int64(call, "staging_bytes");
    options.blocks = take_int64(call, "blocks");
    options.kernels = take_int(call, "kernels") ? SLEY_DEFAULT : SLEY_OFF;
    return RUN(call, sley_comm_attach_cuda(object_of(comm), device, &options));
}

FUNCTION(comm_cuda_device)
{
    const sley_comm *comm = object_of(take_handle(call, &comm_kind));
    return call->failed ? NULL : PyLong_FromLong(sley_comm_cuda_device(comm));
}

PyMethodDef cuda_functions[] = {
    ENTRY(stream_wrap_cuda), ENTRY(comm_attach_cuda), ENTRY(comm_cuda_device), {0}};
