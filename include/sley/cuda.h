/* NVIDIA GPUs: the same API on device memory and CUDA streams. docs/gpu.md is the guide.
 *
 * Attach a communicator to a device, wrap a CUDA stream, and pass that to any collective, send,
 * receive or grouped matmul. The call checks its arguments, puts the work on the CUDA stream and
 * returns. It can be captured in a graph.
 *
 * This header needs none of CUDA's. The back end is a module, loaded on first use; without it, a
 * driver or a GPU, the calls that need one give SLEY_EUNSUPPORTED and say what is missing. No call
 * changes the thread's current device. */
#ifndef SLEY_CUDA_H
#define SLEY_CUDA_H

#include <sley/comm.h>
#include <sley/window.h>

/* The GPUs that this process sees: at least one, or the call fails. Initializes the driver. */
SLEY_API sley_status sley_cuda_device_count(int *count);

/* What kind of memory `pointer`, which may be any address, is in; and which device's, or 0 for the
 * host. Managed memory counts as a device's, and pinned memory as the host's. It loads and
 * initializes nothing, so it is quick, and works with no GPU or back end. `device` may be null. */
SLEY_API sley_memory sley_pointer_memory(const void *pointer, int *device);

/* A stream that stands for `cuda_stream`, a cudaStream_t of `device`; null is the legacy default
 * stream. This costs one small allocation and no CUDA call, so it may be done for each operation.
 *
 * sley_stream_destroy() frees only the wrapper, without waiting, and may come before the work has
 * run or its group has ended. sley_stream_wait() and sley_stream_test() look at all the CUDA
 * stream's work, and then give the failure, if any, of the communicator that last used the wrapper.
 * Whoever waits through CUDA instead asks sley_comm_status() afterwards: work that fails ends
 * early, and nothing behind it is cancelled. Callbacks and events are refused; use CUDA's own. */
SLEY_API sley_status sley_stream_wrap_cuda(sley_stream **stream, void *cuda_stream, int device);

/* Ranks may give different options. All go by the smallest sizes, and by any `kernels` that is off.
 */
typedef struct sley_cuda_options {
    size_t size; /* sizeof(sley_cuda_options) */
    /* Device memory that peers write to, from 1 MiB to 1 GiB. Default: 32 MiB. */
    int64_t staging_bytes;
    /* The most thread blocks that a collective uses, from 1 to 64. It is cut so that those of all
     * the ranks on a GPU fit at once. Default: 32. */
    int64_t blocks;
    /* A sley_switch. Off sends everything through pinned memory and the host. Default: on. */
    int64_t kernels;
    /* A sley_switch: confine this thread to the rank's share of the CPUs near its GPU, as
     * <sley/bind.h> describes. It is ignored in a group. Default: SLEY_BIND. */
    int64_t bind;
} sley_cuda_options;

/* Give this rank its GPU, for the life of the handle. Several ranks may share one. A blocking
 * collective, as described in <sley/collective.h>; one thread attaches several ranks by calling it
 * for each in a group. A child of a split or shrink starts without a device.
 *
 * Host buffers and host streams go on working. Operations on CUDA streams run in call order among
 * themselves, whatever their streams, but a call on the host does not wait for them. Finalize and
 * destroy do. */
SLEY_API sley_status sley_comm_attach_cuda(sley_comm *comm, int device,
                                           const sley_cuda_options *options);

/* This rank's device, or -1 if it has none. Any thread may call this. */
SLEY_API int sley_comm_cuda_device(const sley_comm *comm);

/* How this rank's GPU reaches another's memory. */
typedef enum sley_cuda_reach {
    SLEY_REACH_HOST = 0, /* only through pinned memory and the host */
    SLEY_REACH_SAME = 1, /* it is the same GPU */
    SLEY_REACH_PCIE = 2,
    SLEY_REACH_NVLINK = 3
} sley_cuda_reach;

/* The strings last as long as the communicator, or for sley_cuda_get_device() the process. */
typedef struct sley_cuda_info {
    size_t size;    /* set this to sizeof(sley_cuda_info) before the call */
    int64_t device; /* as its rank's process numbers it */
    const char *name;
    const char *bus_id; /* "0000:3b:00.0" */
    int64_t compute_major, compute_minor;
    int64_t multiprocessors;
    int64_t memory_bytes;
    int64_t numa_node; /* or -1 */
    /* 1 if the GPU and its driver offer it. These are reported, and not used. */
    int64_t cumem, dma_buf, multicast;

    /* Only sley_comm_get_cuda() sets the rest. */
    int64_t reach;   /* a sley_cuda_reach */
    int64_t clique;  /* the lowest rank whose GPU is this one, or is joined to it by NVLink */
    int64_t sharers; /* ranks on this GPU */
    int64_t kernels; /* 1 if the communicator's collectives are kernels, 0 if the host runs them */
} sley_cuda_info;

SLEY_API sley_status sley_cuda_get_device(sley_cuda_info *info, int device);

/* The GPU of `rank`. Peers take no part, and any thread may call this. */
SLEY_API sley_status sley_comm_get_cuda(const sley_comm *comm, sley_cuda_info *info, int rank);

/* cudaMalloc() and cudaFree(), for programs that do not link CUDA. Operations take any device
 * memory. Freeing waits for all the GPU's work, and ignores null. */
SLEY_API sley_status sley_cuda_alloc(void **pointer, int device, size_t bytes);
SLEY_API sley_status sley_cuda_free(void *pointer);

/* Copy between any two kinds of memory, in the order of a wrapped CUDA stream. */
SLEY_API sley_status sley_cuda_copy(void *dst, const void *src, size_t bytes, sley_stream *stream);

/* A window with `memory` SLEY_MEMORY_CUDA lies on the GPUs of an attached communicator, and
 * sley_window_data() gives device pointers, aligned to 256 bytes. It takes sley_put(), sley_get(),
 * sley_signal(), sley_put_signal(), sley_signal_wait(), sley_fence() and sley_flush(), each on a
 * CUDA stream, where the copy engines move the data.
 *
 * This is what a kernel needs to use it through <sley/device.cuh>. Pass it by value. */
typedef struct sley_device_window {
    size_t size; /* set this to sizeof(sley_device_window) before the call */
    int64_t rank, ranks;
    char *data;            /* this rank's copy */
    char *const *copies;   /* in device memory: each rank's copy, or null if it is out of reach */
    const int64_t *failed; /* in pinned memory: the communicator's failure, as a sley_status */
    int64_t timeout_us;    /* the communicator's */
} sley_device_window;

SLEY_API sley_status sley_window_get_device(const sley_window *window, sley_device_window *view);

#endif
