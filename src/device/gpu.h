/* What libsley_cuda.so supplies: CUDA's calls and the kernels, with no logic of their own. Streams
 * and events are CUDA's handles. A failure is left as the thread's last error. */
#ifndef SLEY_DEVICE_GPU_H
#define SLEY_DEVICE_GPU_H

#include "device/layout.h"

/* The module and the library must have been built alike. */
#define SLEY_GPU_VERSION (SLEY_VERSION_MAJOR << 24 | SLEY_VERSION_MINOR << 16 | 1)

#define SLEY_MAX_DEVICES 64

/* Plain data, which ranks send each other. */
struct sley_gpu_facts {
    char name[64];
    char bus_id[16];
    unsigned char uuid[16];
    int64_t memory_bytes;
    int32_t device, major, minor, multiprocessors;
    int32_t block_threads; /* the most */
    int32_t numa_node;     /* the module leaves this to the library */
    bool cumem, dma_buf, multicast;
};

struct sley_ipc_handle {
    char bytes[64];
};

/* Rows of `width` bytes, each a pitch after the last. */
struct sley_gpu_copy {
    void *dst;
    const void *src;
    int64_t width, rows;
    int64_t dst_pitch, src_pitch;
};

/* A matrix whose rows, or else columns, are dense and start `pitch` elements apart. */
struct sley_gpu_matrix {
    const void *data;
    int64_t pitch;
    bool by_columns;
};

/* c[m,n] = x[m,k] . weight[k,n], in fp32. None of the three is zero. */
struct sley_gpu_product {
    float *c;
    int64_t c_pitch;
    struct sley_gpu_matrix x, weight;
    int64_t m, n, k;
    sley_dtype dtype;
    int multiprocessors;             /* to plan for, or 0 for all */
    struct sley_device_span scratch; /* aligned to 256 bytes */
};

struct sley_gpu_matmul;

struct sley_gpu {
    uint32_t version;

    sley_status (*count)(int *count);
    sley_status (*describe)(struct sley_gpu_facts *facts, int device);
    bool (*has_nvlink)(const char *bus_id, const char *other_bus_id);

    /* The rest act on the device that the thread has entered. Leaving restores what it had. */
    sley_status (*enter)(int device);
    void (*leave)(void);

    /* Load the kernels now. A first launch might otherwise wait for a kernel that waits for it. */
    sley_status (*load_kernels)(void);
    sley_status (*launch)(enum sley_kernel kernel, int blocks, int threads, const void *args,
                          void *stream);

    /* Freeing may wait for all of the device's work, as synchronize() does. */
    sley_status (*alloc)(void **memory, size_t bytes, bool pinned);
    sley_status (*free)(void *memory, bool pinned);
    sley_status (*synchronize)(void);

    sley_status (*reach)(int peer_device);
    sley_status (*export_memory)(struct sley_ipc_handle *handle, void *memory);
    sley_status (*import_memory)(void **memory, const struct sley_ipc_handle *handle);
    void (*close_import)(void *memory);

    /* A stream of the highest priority, which does not wait for the default stream. */
    sley_status (*stream_create)(void **stream);
    void (*stream_destroy)(void *stream);
    sley_status (*stream_wait)(void *stream);
    sley_status (*stream_test)(void *stream);
    /* A number for the capture that the stream is in, or 0. */
    sley_status (*stream_capture)(uint64_t *capture, void *stream);
    sley_status (*stream_follow)(void *stream, void *event);
    sley_status (*copy)(const struct sley_gpu_copy *copy, void *stream);
    sley_status (*clear)(void *memory, size_t bytes, void *stream);

    sley_status (*event_create)(void **event);
    void (*event_destroy)(void *event);
    sley_status (*event_record)(void *event, void *stream);
    sley_status (*event_wait)(void *event);

    /* A matmul serves one thread at a time. */
    sley_status (*matmul_create)(struct sley_gpu_matmul **matmul);
    void (*matmul_destroy)(struct sley_gpu_matmul *matmul);
    sley_status (*multiply)(struct sley_gpu_matmul *matmul, const struct sley_gpu_product *product,
                            void *stream);
};

/* CUDA's handle for the default stream of whichever thread uses it. */
#define SLEY_STREAM_PER_THREAD 2

#endif
