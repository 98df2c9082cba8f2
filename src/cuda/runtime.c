/* The module's table, over the CUDA runtime. */
#include "cuda/module.h"

#include <string.h>

_Static_assert(sizeof(struct sley_ipc_handle) == sizeof(cudaIpcMemHandle_t), "CUDA's handle fits");

sley_status cuda_check(cudaError_t error, const char *what)
{
    if (error == cudaSuccess)
        return SLEY_OK;
    cudaGetLastError(); /* the runtime would keep it for a later call to find */
    sley_status st = error == cudaErrorMemoryAllocation         ? SLEY_ENOMEM
                     : error == cudaErrorNoKernelImageForDevice ? SLEY_EUNSUPPORTED
                                                                : SLEY_ESYSTEM;
    return sley_fail(st, "cannot %s: %s (%s)", what, cudaGetErrorString(error),
                     cudaGetErrorName(error));
}

static sley_status load_kernels(void)
{
    sley_status st = SLEY_OK;
    struct cudaFuncAttributes attributes;
    for (int kernel = 0; st == SLEY_OK && kernel < SLEY_KERNEL_COUNT; kernel++)
        st =
            cuda_check(cudaFuncGetAttributes(&attributes, cuda_kernel(kernel)), "load the kernels");
    return st;
}

static sley_status launch(enum sley_kernel kernel, int blocks, int threads, const void *args,
                          void *stream)
{
    return cuda_check(cudaLaunchKernel(cuda_kernel(kernel), (dim3){blocks, 1, 1},
                                       (dim3){threads, 1, 1}, (void *[]){(void *)args}, 0, stream),
                      "launch a kernel");
}

/* With unified addressing, pinned memory has one address on the host and on every GPU. */
static sley_status alloc(void **memory, size_t bytes, bool pinned)
{
    cudaError_t error =
        pinned ? cudaHostAlloc(memory, bytes, cudaHostAllocPortable | cudaHostAllocMapped)
               : cudaMalloc(memory, bytes);
    sley_status st = cuda_check(error, pinned ? "pin memory" : "allocate device memory");
    return st == SLEY_OK ? st : sley_fail(st, "%s; %zu bytes are needed", sley_last_error(), bytes);
}

static sley_status free_memory(void *memory, bool pinned)
{
    return cuda_check(pinned ? cudaFreeHost(memory) : cudaFree(memory), "free memory");
}

static sley_status synchronize(void)
{
    return cuda_check(cudaDeviceSynchronize(), "wait for the GPU");
}

static sley_status reach(int peer_device)
{
    cudaError_t error = cudaDeviceEnablePeerAccess(peer_device, 0);
    sley_status st = cuda_check(error, "enable peer access");
    return error == cudaErrorPeerAccessAlreadyEnabled ? SLEY_OK : st;
}

static sley_status export_memory(struct sley_ipc_handle *handle, void *memory)
{
    cudaIpcMemHandle_t made = {0};
    sley_status st = cuda_check(cudaIpcGetMemHandle(&made, memory), "export device memory");
    memcpy(handle, &made, sizeof made);
    return st;
}

static sley_status import_memory(void **memory, const struct sley_ipc_handle *handle)
{
    cudaIpcMemHandle_t given;
    memcpy(&given, handle, sizeof given);
    return cuda_check(cudaIpcOpenMemHandle(memory, given, cudaIpcMemLazyEnablePeerAccess),
                      "map a peer's device memory");
}

static void close_import(void *memory)
{
    cudaIpcCloseMemHandle(memory);
}

static sley_status stream_create(void **stream)
{
    int least = 0;
    int greatest = 0;
    cudaStream_t made = NULL;
    cudaError_t error = cudaDeviceGetStreamPriorityRange(&least, &greatest);
    if (error == cudaSuccess)
        error = cudaStreamCreateWithPriority(&made, cudaStreamNonBlocking, greatest);
    *stream = made;
    return cuda_check(error, "create a CUDA stream");
}

static void stream_destroy(void *stream)
{
    cudaStreamDestroy(stream);
}

static sley_status stream_wait(void *stream)
{
    return cuda_check(cudaStreamSynchronize(stream), "wait for a CUDA stream");
}

static sley_status stream_test(void *stream)
{
    cudaError_t error = cudaStreamQuery(stream);
    return error == cudaErrorNotReady ? sley_fail(SLEY_EPENDING, "the stream is still working")
                                      : cuda_check(error, "query a CUDA stream");
}

static sley_status stream_capture(uint64_t *capture, void *stream)
{
    enum cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    unsigned long long id = 0;
#if CUDART_VERSION >= 13000
    cudaError_t error = cudaStreamGetCaptureInfo(stream, &status, &id, NULL, NULL, NULL, NULL);
#else
    cudaError_t error = cudaStreamGetCaptureInfo(stream, &status, &id, NULL, NULL, NULL);
#endif
    if (error == cudaSuccess && status == cudaStreamCaptureStatusInvalidated)
        error = cudaErrorStreamCaptureInvalidated;
    *capture = status == cudaStreamCaptureStatusActive ? id + 1 : 0;
    return cuda_check(error, "use the CUDA stream");
}

static sley_status stream_follow(void *stream, void *event)
{
    return cuda_check(cudaStreamWaitEvent(stream, event, 0), "order a CUDA stream");
}

static sley_status copy(const struct sley_gpu_copy *what, void *stream)
{
    return cuda_check(
        what->rows == 1
            ? cudaMemcpyAsync(what->dst, what->src, what->width, cudaMemcpyDefault, stream)
            : cudaMemcpy2DAsync(what->dst, what->dst_pitch, what->src, what->src_pitch, what->width,
                                what->rows, cudaMemcpyDefault, stream),
        "copy memory");
}

static sley_status clear(void *memory, size_t bytes, void *stream)
{
    return cuda_check(cudaMemsetAsync(memory, 0, bytes, stream), "clear device memory");
}

static sley_status event_create(void **event)
{
    cudaEvent_t made = NULL;
    cudaError_t error = cudaEventCreateWithFlags(&made, cudaEventDisableTiming);
    *event = made;
    return cuda_check(error, "create a CUDA event");
}

static void event_destroy(void *event)
{
    cudaEventDestroy(event);
}

static sley_status event_record(void *event, void *stream)
{
    return cuda_check(cudaEventRecord(event, stream), "record a CUDA event");
}

static sley_status event_wait(void *event)
{
    return cuda_check(cudaEventSynchronize(event), "wait for the GPU's work");
}

extern SLEY_API const struct sley_gpu sley_gpu_module;

const struct sley_gpu sley_gpu_module = {.version = SLEY_GPU_VERSION,
                                         .count = cuda_count,
                                         .describe = cuda_describe,
                                         .has_nvlink = cuda_has_nvlink,
                                         .enter = cuda_enter,
                                         .leave = cuda_leave,
                                         .load_kernels = load_kernels,
                                         .launch = launch,
                                         .alloc = alloc,
                                         .free = free_memory,
                                         .synchronize = synchronize,
                                         .reach = reach,
                                         .export_memory = export_memory,
                                         .import_memory = import_memory,
                                         .close_import = close_import,
                                         .stream_create = stream_create,
                                         .stream_destroy = stream_destroy,
                                         .stream_wait = stream_wait,
                                         .stream_test = stream_test,
                                         .stream_capture = stream_capture,
                                         .stream_follow = stream_follow,
                                         .copy = copy,
                                         .clear = clear,
                                         .event_create = event_create,
                                         .event_destroy = event_destroy,
                                         .event_record = event_record,
                                         .event_wait = event_wait,
                                         .matmul_create = cuda_matmul_create,
                                         .matmul_destroy = cuda_matmul_destroy,
                                         .multiply = cuda_multiply};
