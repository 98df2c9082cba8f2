/* A collective on fp32, as every C contender sees it. Its words are "NAME RANKS BYTES", and
 * compare/collective_problem.py describes its buffers and values. */
#ifndef BENCH_COLLECTIVE_TASK_H
#define BENCH_COLLECTIVE_TASK_H

#include "worker.h"

#define ROOT 0

enum collective {
    ALLREDUCE,
    ALLREDUCE_IN_PLACE,
    REDUCE,
    BROADCAST,
    ALLGATHER,
    REDUCE_SCATTER,
    ALLTOALL,
    GATHER,
    SCATTER,
    SENDRECV,
    COLLECTIVES
};

struct collective_task {
    struct task task;
    enum collective kind;
    int ranks;
    size_t count; /* of one block */
    size_t src_count, dst_count;
    float *src, *dst; /* the same if the collective is in place */
};

/* Read the words into a zeroed task, which has no buffers yet. */
void collective_read(struct collective_task *self, char ***words);

/* The bytes that both buffers take, and their places in that much memory. */
size_t collective_bytes(const struct collective_task *self);
void collective_place(struct collective_task *self, void *memory);

/* Give it buffers of ordinary memory, which its `destroy` frees. */
void collective_allocate(struct collective_task *self);

#endif
