/* The benchmarks of the collectives. */
#ifndef SLEY_TOOL_BENCH_COLLECTIVE_H
#define SLEY_TOOL_BENCH_COLLECTIVE_H

#include "bench/collective_trial.h"

extern const struct collective allreduce_collective;

/* The `main` of a benchmark: time `collective` over a range of sizes. */
int collective_main(const struct collective *collective, char **words);

#endif
