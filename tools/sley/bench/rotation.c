#include "bench/rotation.h"

#include "launch/topology.h"

/* The least that all ranks' copies add up to: a virtual machine may report any size for its cache.
 */
#define MIN_BYTES (INT64_C(512) << 20)
/* Bounds the set-up for tiny weights, which then fit in a cache. Counts copies times groups. */
#define MAX_MATRICES 16384

int64_t rotation_bytes(int64_t ranks)
{
    struct topology topology;
    int64_t cache = 0;
    if (topology_load(&topology) == SLEY_OK) {
        cache = topology_cache_bytes(&topology);
        topology_free(&topology);
    }
    return max64(2 * cache, MIN_BYTES) / ranks;
}

int64_t rotation_copies(int64_t bytes, int64_t each, int groups)
{
    return min64(bytes / max64(each, 1) + 1, MAX_MATRICES / groups);
}

sley_status rotation_pack(struct rotation *rotation, struct pool *pool, int64_t bytes,
                          const sley_tensor *weight, int groups,
                          const sley_weights_options *options)
{
    sley_weights *first = NULL;
    sley_status st = sley_weights_pack(&first, weight, groups, options);
    if (st != SLEY_OK)
        return st;
    int64_t count = rotation_copies(bytes, (int64_t)sley_weights_bytes(first), groups);
    sley_weights **copies = pool_alloc(pool, count, sizeof(sley_weights *));
    if (!copies) {
        sley_weights_destroy(first);
        return SLEY_ENOMEM;
    }
    *rotation = (struct rotation){copies, count};
    copies[0] = first;
    for (int64_t c = 1; c < count && st == SLEY_OK; c++)
        st = sley_weights_pack(&copies[c], weight, groups, options);
    return st;
}

void rotation_release(struct rotation *rotation)
{
    for (int64_t c = 0; c < rotation->count; c++)
        sley_weights_destroy(rotation->copies[c]);
    *rotation = (struct rotation){0};
}
