/* Seeded values for the demo and the benchmarks: the same on every machine. */
#ifndef SLEY_TOOL_LAYER_RANDOM_H
#define SLEY_TOOL_LAYER_RANDOM_H

#include "util.h"

/* Close to normal, with mean 0 and deviation 1. Any value of `state` is a good seed. */
float random_normal(uint64_t *state);

/* `count` such values in `dtype`, times `scale`. Null, with the last error set, on failure. */
void *random_values(struct pool *pool, uint64_t *state, sley_dtype dtype, int64_t count,
                    float scale);

#endif
