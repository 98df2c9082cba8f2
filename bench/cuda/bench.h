/* Sley beside NCCL and cuBLAS, with a thread for each rank. */
#ifndef BENCH_CUDA_BENCH_H
#define BENCH_CUDA_BENCH_H

#include <sley/sley.h>

#include <cublas_v2.h>
#include <cuda_runtime_api.h>

/* For calls of Sley, CUDA, cuBLAS and NCCL alike, which all return 0 for success. */
#define MUST(call) must((int)(call), #call)

/* Calls in a sample. A contender may use other inputs for each, so that caches do not hold them. */
#define CALLS 16

#define POOL_BYTES ((size_t)1 << 30)

struct rank {
    int rank, ranks, device;
    sley_comm *comm;
    void *nccl; /* an ncclComm_t; null if NCCL is missing or cannot run these ranks */
    cudaStream_t cuda;
    sley_stream *stream;
    cublasHandle_t blas;
    char *pool; /* allocating may wait for a peer's kernel, so buffers come from this */
    size_t used;
};

void must(int status, const char *call);

/* Wait for the stream, and then for all ranks. */
void meet(const struct rank *self);

/* Device memory, which lasts until `used` is reset; and the same with random bf16 values. */
void *take(struct rank *self, size_t bytes);
void *take_random(struct rank *self, size_t count);

/* Sum bf16 values by NCCL, or by Sley where there is no NCCL. */
void peer_allreduce(const struct rank *self, void *dst, const void *src, size_t count);

/* End the program unless two arrays of bf16 agree to within its rounding. */
void must_agree(const struct rank *self, const void *a, const void *b, size_t count);

typedef void contender_fn(const struct rank *self, const void *problem, int call);

struct contender {
    contender_fn *run;
    bool capturable;
    double microseconds; /* for a call */
};

/* Time the contenders in turn, from the host and as a graph, and keep each one's better median. A
 * sample is that of the slowest rank. */
void measure(const struct rank *self, struct contender *contenders, int count, const void *problem);

void bench_allreduce(struct rank *self);
void bench_gmm(struct rank *self);

#endif
