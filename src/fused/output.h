/* Writing y from a batch's sums. A range counts the floats of the batch's staging, padding and
 * all; the pointers that come with it point at the range's start. */
#ifndef SLEY_FUSED_OUTPUT_H
#define SLEY_FUSED_OUTPUT_H

#include "fused/schedule.h"
#include "kernel/reduce.h"

/* Add up `count` terms of fp32 partial sums and round them into y. `results`, if not null,
 * receives the same values, at their places in the range; in a reduce-scatter, just
 * those that y does not hold. */
void sley_output_reduce(const struct sley_problem *problem, const struct sley_batch *batch,
                        struct sley_range range, void *results, const struct sley_term *terms,
                        int count);

/* Whether y holds any of the range. */
bool sley_output_keeps(const struct sley_problem *problem, const struct sley_batch *batch,
                       struct sley_range range);

/* In a reduce-scatter, set `wanted[host]` to the shortest portion of the range's results that has
 * all those which the host's ranks keep. */
void sley_output_wanted(const struct sley_problem *problem, const struct sley_batch *batch,
                        struct sley_range range, struct sley_portion *wanted);

/* Copy another rank's results into y. */
void sley_output_copy(const struct sley_problem *problem, const struct sley_batch *batch,
                      struct sley_range range, const void *results);

/* Copy `count` elements of 2 or 4 bytes to places `step` bytes apart. */
void sley_spread(char *dst, int64_t step, const char *values, int64_t count, int64_t size);

#endif
