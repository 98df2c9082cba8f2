#ifndef SLEY_COLLECTIVE_ALLREDUCE_MERGE_H
#define SLEY_COLLECTIVE_ALLREDUCE_MERGE_H

#include "collective/allreduce/run.h"
#include "comm/group.h"

/* Plan and run a checked struct sley_allreduce, in its turn. */
sley_status sley_allreduce_run(sley_comm *comm, void *job, bool cancelled);

/* Carry out a job whose `choice` is set, as one step of a larger call. */
sley_status sley_allreduce_step(const struct sley_call *call, struct sley_allreduce *job);

/* The batch, in a group, of the jobs that are worth merging. Ops that were made are left out:
 * whether two are the same may differ from rank to rank. */
extern const struct sley_batch sley_allreduce_merger;

static inline bool sley_allreduce_merges(const struct sley_allreduce *job)
{
    return job->bytes > 0 && job->bytes <= 2048 && job->op <= SLEY_BXOR;
}

#endif
