/* Copies of packed weights. Every call takes the next, so none finds its weights in a cache. */
#ifndef SLEY_TOOL_BENCH_ROTATION_H
#define SLEY_TOOL_BENCH_ROTATION_H

#include "util.h"

/* What one rank's copies must add up to, to keep the weights of so many ranks out of the caches. */
int64_t rotation_bytes(int64_t ranks);

/* How many copies of `groups` matrices, which together take `each` bytes, fill `bytes`. */
int64_t rotation_copies(int64_t bytes, int64_t each, int groups);

/* A zeroed one is empty. */
struct rotation {
    sley_weights **copies;
    int64_t count;
};

/* Pack the weights until the copies fill `bytes`. Release them after a failure too. */
sley_status rotation_pack(struct rotation *rotation, struct pool *pool, int64_t bytes,
                          const sley_tensor *weight, int groups,
                          const sley_weights_options *options);

void rotation_release(struct rotation *rotation);

#endif
