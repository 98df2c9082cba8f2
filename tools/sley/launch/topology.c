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

int topology_count(const struct topology *topology, hwloc_obj_type_t type)
{
    int count = 0;
    for (hwloc_obj_t object = NULL; (object = next_in_mask(topology, type, object));)
        count++;
    return count;
}

void topology_share(const struct topology *topology, hwloc_bitmap_t share, int rank, int ranks)
{
    bool enough_cores = topology_count(topology, HWLOC_OBJ_CORE) >= ranks;
    hwloc_obj_type_t unit = enough_cores ? HWLOC_OBJ_CORE : HWLOC_OBJ_PU;
    int units = topology_count(topology, unit);
    if (units < ranks) {
        hwloc_bitmap_copy(share, topology->mask);
        return;
    }
    /* hwloc lists neighbours together, so a share tends to have one cache and one memory node. */
    hwloc_bitmap_zero(share);
    int64_t index = 0;
    for (hwloc_obj_t object = NULL; (object = next_in_mask(topology, unit, object)); index++) {
        if (index * ranks / units == rank)
            hwloc_bitmap_or(share, share, object->cpuset);
    }
    hwloc_bitmap_and(share, share, topology->mask);
}

sley_status topology_bind(const struct topology *topology, int rank, int ranks)
{
    hwloc_bitmap_t share = hwloc_bitmap_alloc();
    if (!share)
        return sley_fail(SLEY_ENOMEM, "out of memory");
    topology_share(topology, share, rank, ranks);
    sley_status st = SLEY_OK;
    if (hwloc_set_cpubind(topology->machine, share, HWLOC_CPUBIND_PROCESS) != 0)
        st = sley_fail(SLEY_ESYSTEM, "cannot bind to its cores: %s", strerror(errno));
    hwloc_bitmap_free(share);
    return st;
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
