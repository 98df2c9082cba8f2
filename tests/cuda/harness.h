/* Ranks on GPUs. The same tests run on the stand-in and on real ones, of which one is enough. */
#ifndef TEST_CUDA_HARNESS_H
#define TEST_CUDA_HARNESS_H

#include "support/ranks.h"

#include <cuda_runtime_api.h>

#define CHECK_CUDA(call) CHECK((call) == cudaSuccess)
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

#ifdef STANDIN
#define ON_STANDIN true
#else
#define ON_STANDIN false
#endif

struct job {
    const char *devices; /* a digit for each rank, taken modulo the number of GPUs */
    bool processes;
    bool no_kernels;
    int64_t timeout_us;
    int64_t staging_bytes; /* by default the least, so that small messages take several steps */
    size_t pool_bytes;
    uint64_t seed;
};

struct rank {
    const struct job *job;
    sley_comm *comm;
    int rank, size, device;
    cudaStream_t cuda;
    sley_stream *stream;
    /* Allocating or freeing may wait for a peer's kernel, so buffers come from this. */
    char *pool;
    size_t used;
};

typedef void gpu_rank_fn(struct rank *self);

/* Run `fn` on every rank, in new processes: CUDA does not survive a fork. */
void run_job(struct job job, gpu_rank_fn *fn);

/* For a test that makes its own communicator. This does not attach it. */
void rank_open(struct rank *self, const struct job *job, sley_comm *comm);
sley_status rank_attach(const struct rank *self);

/* Another stream, with its handle. It lasts as long as the process. */
sley_stream *stream_open(const struct rank *self, cudaStream_t *cuda);

/* Device memory from the pool, aligned to 256 bytes. Set `used` to 0 to free it all. */
void *take(struct rank *self, size_t bytes);

/* These wait for the rank's stream. */
void upload(const struct rank *self, void *device, const void *host, size_t bytes);
void download(const struct rank *self, void *host, const void *device, size_t bytes);

/* Device memory with `count` copies of a value, and whether it has them. */
int32_t *filled(struct rank *self, size_t count, int32_t value);
void refill(const struct rank *self, int32_t *device, size_t count, int32_t value);
bool all_are(const struct rank *self, const int32_t *device, size_t count, int32_t value);

/* Capture what is put on the rank's stream between these. */
void capture_begin(const struct rank *self);
cudaGraphExec_t capture_end(const struct rank *self);

/* One for each file. */
void test_collectives(void);
void test_facts(void);
void test_faults(void);
void test_gmm(void);
void test_streams(void);
void test_windows(void);

#endif
