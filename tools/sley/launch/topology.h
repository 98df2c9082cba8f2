/* The machine's cores and caches. */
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

/* The size of all the last-level caches that the mask reaches; 0 if unknown. */
int64_t topology_cache_bytes(const struct topology *topology);

#endif
