/* What the ranks learn of their GPUs, and what a pointer is in. */
#include "cuda/harness.h"

#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static sley_cuda_info info_of(const struct rank *self, int rank)
{
    sley_cuda_info info = {.size = sizeof info};
    CHECK_OK(sley_comm_get_cuda(self->comm, &info, rank));
    return info;
}

static void own_facts(struct rank *self)
{
    sley_cuda_info alone = {.size = sizeof alone};
    sley_cuda_info ours = info_of(self, self->rank);
    CHECK_OK(sley_cuda_get_device(&alone, self->device));
    CHECK(sley_comm_cuda_device(self->comm) == self->device && ours.device == self->device);
    CHECK(strcmp(ours.bus_id, alone.bus_id) == 0 && strlen(ours.bus_id) == 12);
    CHECK(ours.compute_major >= 8 && ours.multiprocessors > 0 && ours.reach == SLEY_REACH_SAME);
    CHECK(ours.sharers >= 2 && ours.kernels == 1);
    CHECK_FAILS(sley_comm_get_cuda(self->comm, &ours, self->size), SLEY_EINVAL, "rank is");

    int device = -1;
    CHECK(sley_pointer_memory(self->pool + 5, &device) == SLEY_MEMORY_CUDA &&
          device == self->device);
    CHECK(sley_pointer_memory(&device, &device) == SLEY_MEMORY_HOST && device == 0);
    void *memory = NULL;
    CHECK_FAILS(sley_cuda_alloc(&memory, self->device, (size_t)1 << 46), SLEY_ENOMEM,
                "70368744177664 bytes");
    CHECK_FAILS(sley_cuda_free(&memory), SLEY_EINVAL, "not in device memory");
    CHECK_OK(sley_cuda_free(self->pool));
}

/* Ranks 0 to 4 are on the stand-in's GPUs 1, 0, 2, 3 and 1. */
static void links(struct rank *self)
{
    static const int cliques[] = {0, 0, 2, 3, 0};
    static const sley_cuda_reach from_first[] = {SLEY_REACH_SAME, SLEY_REACH_NVLINK,
                                                 SLEY_REACH_PCIE, SLEY_REACH_HOST, SLEY_REACH_SAME};
    for (int r = 0; r < self->size; r++) {
        sley_cuda_info info = info_of(self, r);
        CHECK(info.clique == cliques[r] && info.sharers == (r % 4 == 0 ? 2 : 1) && !info.kernels);
        CHECK(info.cumem && !info.dma_buf && info.multicast == (info.device < 2));
        CHECK(self->rank != 0 || info.reach == from_first[r]);
    }
    CHECK(strcmp(info_of(self, 2).bus_id, "00fe:a2:00.0") == 0);
}

/* The other tests rely on this. */
static void host_cannot_touch(struct rank *self)
{
    int status = 0;
    pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        signal(SIGSEGV, SIG_DFL);
        _exit(*(volatile char *)self->pool);
    }
    CHECK(waitpid(child, &status, 0) == child && WIFSIGNALED(status) &&
          WTERMSIG(status) == SIGSEGV);
}

void test_facts(void)
{
    run_job((struct job){"00", .seed = 0}, own_facts);
    run_job((struct job){"00", .processes = true}, own_facts);
    if (!ON_STANDIN)
        return;
    run_job((struct job){"10231", .seed = 0}, links);
    run_job((struct job){"10231", .processes = true}, links);
    run_job((struct job){"0", .seed = 0}, host_cannot_touch);
}
