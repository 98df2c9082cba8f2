/* What the stand-in's files share. */
#ifndef STANDIN_INSIDE_H
#define STANDIN_INSIDE_H

#include "standin.h"

_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));

#define REQUIRE(condition, ...) ((condition) ? (void)0 : die(__VA_ARGS__))

/* Zeroed, and never null. */
void *allocate(size_t bytes);

/* The thread's device. Real CUDA would fall back on device 0, which hides mistakes. */
int current_device(void);

int block_limit(void);
bool can_reach(int device, int other);

enum memory_kind {
    PAGEABLE,
    PINNED,
    ON_DEVICE
};

enum memory_kind kind_of(const void *address);

/* Where `bytes` really lie, if `device` may touch them. */
void *resolve(int device, const void *address, size_t bytes);

/* Equal for addresses in one allocation of device memory; null for any other. */
const void *allocation_of(const void *address);

/* A piece of work, which is copied when it is queued or captured. */
typedef void work_fn(int device, const void *data);

cudaError_t enqueue(cudaStream_t stream, work_fn *work, const void *data, size_t bytes);

bool is_capturing(cudaStream_t stream);

/* Fails, and spoils the capture, if this thread has begun one. */
cudaError_t forbid_in_capture(void);

/* Wait for all the work that the device has been given. */
void synchronize(int device);

/* As under lazy loading: the first use of a kernel waits for the whole device. */
void load_lazily(bool *loaded, cudaStream_t stream);

#endif
