/* A checkpoint's values, for the weights of a benchmark: how well they pack depends on them. */
#ifndef SLEY_TOOL_BENCH_VALUES_H
#define SLEY_TOOL_BENCH_VALUES_H

#include "files/array.h"

/* The matrices, and 3-D stacks of them, that FILE[:GLOB] names; with no glob, all in the file. */
sley_status values_select(struct arrays *matrices, struct pool *pool, const char *text);

/* Fill a [groups,K,N] view with share `rank` of `ranks` of those matrices, each taken as [N,K].
 *
 * They are cut into strips of neighbouring columns, which are picked at even steps and repeated
 * along K. So each value keeps its neighbours, and a small shape still samples the whole model. */
sley_status values_fill(const sley_tensor *weights, const struct arrays *matrices, int rank,
                        int ranks);

#endif
