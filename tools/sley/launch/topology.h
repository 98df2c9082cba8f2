/* The machine's cores and caches, and each rank's share of them. */
#ifndef SLEY_TOOL_LAUNCH_TOPOLOGY_H
#define SLEY_TOOL_LAUNCH_TOPOLOGY_H

#include <sley/sley.h>

#include <hwloc.h>

struct topology {
    hwloc_topology_t machine;
    hwloc_bitmap_t mask; /* this process's affinity mask */
};

sley_status topology_load(struct topology *topology);
void topology_free(struct topology *topology);

/* The objects of `type` that have a CPU in the mask. */
int topology_count(const struct topology *topology, hwloc_obj_type_t type);

/* The CPUs of `rank`: an even share of the cores in the mask, or of its hardware threads if there
 * are too few cores. With too few of those too it is the whole mask, since the scheduler balances
 * such ranks better than any fixed placement. */
void topology_share(const struct topology *topology, hwloc_bitmap_t share, int rank, int ranks);

/* Confine this process to that share. */
sley_status topology_bind(const struct topology *topology, int rank, int ranks);

/* The size of all the last-level caches that the mask reaches; 0 if unknown. */
int64_t topology_cache_bytes(const struct topology *topology);

#endif
