#include "launch/topology.h"

#include "util.h"

#include <errno.h>
#include <string.h>

sley_status topology_load(struct topology *topology)
{
    struct topology loaded = {.mask = hwloc_bitmap_alloc()};
    if (!loaded.mask || hwloc_topology_init(&loaded.machine) != 0 ||
        hwloc_topology_load(loaded.machine) != 0 ||
        hwloc_get_cpubind(loaded.machine, loaded.mask, HWLOC_CPUBIND_PROCESS) != 0) {
        sley_fail(SLEY_ESYSTEM, "hwloc cannot read the machine's topology: %s", strerror(errno));
        topology_free(&loaded);
        return SLEY_ESYSTEM;
    }
    *topology = loaded;
    return SLEY_OK;
}

void topology_free(struct topology *topology)
{
    if (topology->machine)
        hwloc_topology_destroy(topology->machine);
    hwloc_bitmap_free(topology->mask);
    *topology = (struct topology){0};
}

static hwloc_obj_t next_in_mask(const struct topology *topology, hwloc_obj_type_t type,
                                hwloc_obj_t previous)
{
    return hwloc_get_next_obj_covering_cpuset_by_type(topology->machine, topology->mask, type,
                                                      previous);
}

int64_t topology_cache_bytes(const struct topology *topology)
{
    static const hwloc_obj_type_t levels[] = {HWLOC_OBJ_L4CACHE, HWLOC_OBJ_L3CACHE,
                                              HWLOC_OBJ_L2CACHE};
    int64_t bytes = 0;
    for (size_t i = 0; i < COUNT(levels) && bytes == 0; i++) {
        for (hwloc_obj_t cache = NULL; (cache = next_in_mask(topology, levels[i], cache));)
            bytes += (int64_t)cache->attr->cache.size;
    }
    return bytes;
}
