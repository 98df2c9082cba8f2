/* Two-shot: a reduce-scatter, after which each rank owns a piece of the result, and an allgather.
 * The three forms differ only in the allgather. */
#ifndef SLEY_COLLECTIVE_ALLREDUCE_TWO_SHOT_H
#define SLEY_COLLECTIVE_ALLREDUCE_TWO_SHOT_H

#include "collective/allreduce/run.h"

/* The first stage: post each owner its piece. */
sley_status sley_two_shot_scatter(const struct sley_run *run, const struct sley_chunk *chunk);

/* Wait for every rank's part of this rank's piece. */
sley_status sley_two_shot_collect(const struct sley_run *run, const struct sley_chunk *chunk,
                                  const void **inputs);

/* Collect this rank's piece, and reduce it into the caller's buffer and the result outbox. */
sley_status sley_two_shot_reduce(const struct sley_run *run, const struct sley_chunk *chunk);

/* Deliver the piece of `owner`, whose result step has come with `posted`. */
typedef sley_status sley_take_fn(const struct sley_run *run, const struct sley_chunk *chunk,
                                 int owner, const void *posted);

/* The last stage: `take` each peer's piece when it is ready. */
sley_status sley_two_shot_gather(const struct sley_run *run, const struct sley_chunk *chunk,
                                 sley_take_fn *take);

/* The cost when results pass through the owner's outbox. */
struct sley_cost sley_two_shot_cost(const struct sley_load *load);

#endif
