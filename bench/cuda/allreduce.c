/* The allreduce of bf16 values, out of place, by size. */
#include "bench.h"

#include <math.h>
#include <stdio.h>

#define SMALL_BYTES (1 << 20) /* up to which the mean is taken */
#define MOST_BYTES (64 << 20)

struct problem {
    void *src, *ours, *theirs;
    size_t count;
};

static void by_sley(const struct rank *self, const void *arg, int call)
{
    const struct problem *problem = arg;
    (void)call;
    MUST(sley_allreduce(self->comm, problem->ours, problem->src, problem->count, SLEY_BF16,
                        SLEY_SUM, self->stream));
}

static void by_nccl(const struct rank *self, const void *arg, int call)
{
    const struct problem *problem = arg;
    (void)call;
    peer_allreduce(self, problem->theirs, problem->src, problem->count);
}

void bench_allreduce(struct rank *self)
{
    self->used = 0;
    struct problem problem = {.src = take_random(self, MOST_BYTES / 2)};
    problem.ours = take(self, MOST_BYTES);
    problem.theirs = take(self, MOST_BYTES);
    double logs = 0;
    int sizes = 0;
    if (self->rank == 0)
        printf("\nAllreduce, bf16\n%10s %10s %10s %8s\n", "bytes", "Sley us", "NCCL us", "speedup");
    for (size_t bytes = 64; bytes <= MOST_BYTES; bytes *= 4) {
        struct contender contenders[] = {{by_sley, true, 0}, {by_nccl, true, NAN}};
        problem.count = bytes / 2;
        by_sley(self, &problem, 0);
        meet(self);
        by_nccl(self, &problem, 0);
        must_agree(self, problem.ours, problem.theirs, problem.count);
        measure(self, contenders, self->nccl ? 2 : 1, &problem);
        double speedup = contenders[1].microseconds / contenders[0].microseconds;
        logs += bytes <= SMALL_BYTES ? log(speedup) : 0;
        sizes += bytes <= SMALL_BYTES;
        if (self->rank == 0)
            printf("%10zu %10.1f %10.1f %8.2f\n", bytes, contenders[0].microseconds,
                   contenders[1].microseconds, speedup);
    }
    if (self->rank == 0 && self->nccl)
        printf("Geometric mean up to 1 MiB: %.2f (the goal is 1.5)\n", exp(logs / sizes));
}
