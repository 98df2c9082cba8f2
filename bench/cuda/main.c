/* bench_gpu [RANKS]: by default a rank for each GPU, and two if there is only one. */
#include "bench.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef HAS_NCCL
#include <nccl.h>
#endif

#define MAX_RANKS 8
#define BLAS_SCRATCH (32 << 20)

void peer_allreduce(const struct rank *self, void *dst, const void *src, size_t count)
{
#ifdef HAS_NCCL
    if (self->nccl) {
        MUST(ncclAllReduce(src, dst, count, ncclBfloat16, ncclSum, self->nccl, self->cuda));
        return;
    }
#endif
    MUST(sley_allreduce(self->comm, dst, src, count, SLEY_BF16, SLEY_SUM, self->stream));
}

static void start_nccl(struct rank *ranks, int count)
{
#ifdef HAS_NCCL
    ncclComm_t comms[MAX_RANKS];
    int devices[MAX_RANKS];
    int version = 0;
    for (int r = 0; r < count; r++)
        devices[r] = ranks[r].device;
    MUST(ncclGetVersion(&version));
    ncclResult_t result = ncclCommInitAll(comms, count, devices);
    printf("NCCL %d: %s\n", version, ncclGetErrorString(result));
    for (int r = 0; r < count && result == ncclSuccess; r++)
        ranks[r].nccl = comms[r];
#else
    (void)ranks, (void)count;
    puts("NCCL was not found");
#endif
}

static void *run_rank(void *arg)
{
    struct rank *self = arg;
    void *scratch = NULL;
    MUST(cudaSetDevice(self->device));
    MUST(cudaStreamCreateWithFlags(&self->cuda, cudaStreamNonBlocking));
    MUST(sley_stream_wrap_cuda(&self->stream, self->cuda, self->device));
    MUST(cudaMalloc((void **)&self->pool, POOL_BYTES));
    MUST(cudaMalloc(&scratch, BLAS_SCRATCH));
    MUST(cublasCreate(&self->blas));
    MUST(cublasSetStream(self->blas, self->cuda));
    MUST(cublasSetWorkspace(self->blas, scratch, BLAS_SCRATCH));
    MUST(sley_comm_attach_cuda(self->comm, self->device, NULL));
    sley_cuda_info info = {.size = sizeof info};
    MUST(sley_comm_get_cuda(self->comm, &info, self->ranks - 1));
    if (self->rank == 0)
        printf("%d ranks on %s; collectives run %s\n%s", self->ranks, info.name,
               info.kernels ? "as kernels" : "on the host",
               info.reach == SLEY_REACH_NVLINK ? "The GPUs are joined by NVLink\n" : "");
    bench_allreduce(self);
    bench_gmm(self);
    sley_stream_destroy(self->stream);
    sley_comm_destroy(self->comm);
    return NULL;
}

int main(int argc, char **argv)
{
    int gpus = 0;
    MUST(sley_cuda_device_count(&gpus));
    long count = argc > 1           ? strtol(argv[1], NULL, 10)
                 : gpus < 2         ? 2
                 : gpus < MAX_RANKS ? gpus
                                    : MAX_RANKS;
    if (argc > 2 || count < 2 || count > MAX_RANKS) {
        fprintf(stderr, "usage: %s [RANKS], with 2 to %d ranks\n", argv[0], MAX_RANKS);
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (count > gpus) {
        puts("RANKS SHARE A GPU: these figures say nothing about NVLink or PCIe");
        setenv("NCCL_MULTI_RANK_GPU_ENABLE", "1", 0); /* which NCCL knows from 2.30 */
    }
    sley_comm *comms[MAX_RANKS];
    struct rank ranks[MAX_RANKS];
    pthread_t threads[MAX_RANKS];
    sley_comm_options options = {sizeof options, .timeout_us = 60000000, .threads = 1};
    MUST(sley_comm_init_all(comms, (int)count, &options));
    for (int r = 0; r < count; r++)
        ranks[r] = (struct rank){r, (int)count, r % gpus, .comm = comms[r]};
    start_nccl(ranks, (int)count);
    for (int r = 0; r < count; r++)
        MUST(pthread_create(&threads[r], NULL, run_rank, &ranks[r]));
    for (int r = 0; r < count; r++)
        pthread_join(threads[r], NULL);
#ifdef HAS_NCCL
    for (int r = 0; r < count && ranks[r].nccl; r++)
        MUST(ncclCommDestroy(ranks[r].nccl));
#endif
    return 0;
}
