/* An NCCL program on host buffers: one thread drives four ranks, sums across all of them, and then
 * within pairs. It needs no GPU.
 *
 *     $ cc allreduce.c $(pkg-config --cflags --libs sley-nccl) && ./a.out */
#include <nccl.h>

#include <stdio.h>
#include <stdlib.h>

#define RANKS 4

static void check(ncclResult_t result)
{
    if (result == ncclSuccess)
        return;
    fprintf(stderr, "%s: %s\n", ncclGetErrorString(result), ncclGetLastError(NULL));
    exit(1);
}

/* Rank r gives r + 1. Host buffers and a null stream run on the CPU, by the end of the group. */
static void add_up(float *sums, ncclComm_t *comms)
{
    check(ncclGroupStart());
    for (int r = 0; r < RANKS; r++) {
        sums[r] = (float)r + 1;
        check(ncclAllReduce(&sums[r], &sums[r], 1, ncclFloat, ncclSum, comms[r], NULL));
    }
    check(ncclGroupEnd());
}

int main(void)
{
    ncclUniqueId id;
    ncclComm_t world[RANKS];
    ncclComm_t pairs[RANKS];
    check(ncclGetUniqueId(&id));
    check(ncclGroupStart());
    for (int r = 0; r < RANKS; r++)
        check(ncclCommInitRank(&world[r], RANKS, id, r));
    check(ncclGroupEnd());

    check(ncclGroupStart());
    for (int r = 0; r < RANKS; r++)
        check(ncclCommSplit(world[r], r / 2, r, &pairs[r], NULL));
    check(ncclGroupEnd());

    float totals[RANKS];
    float halves[RANKS];
    add_up(totals, world);
    add_up(halves, pairs);
    int wrong = 0;
    for (int r = 0; r < RANKS; r++) {
        printf("rank %d: %g in all, %g in its pair\n", r, totals[r], halves[r]);
        wrong += totals[r] != 10 || halves[r] != (r < 2 ? 3.0F : 7.0F);
        check(ncclCommDestroy(pairs[r]));
        check(ncclCommDestroy(world[r]));
    }
    return wrong;
}
