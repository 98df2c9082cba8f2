#include "collective/planner/caches.h"

#include "base/topology.h"

#include <hwloc.h>
#include <hwloc/glibc-sched.h>
#include <string.h>

/* The rank that is looking may have stopped or died, so the others then look for themselves. */
#define PATIENCE_US 500000

_Static_assert(sizeof(struct sley_caches) == sizeof(uint64_t), "the caches are one word");

static uint64_t kib_of(hwloc_obj_t cache)
{
    return cache->attr->cache.size / 1024;
}

static void survey(struct sley_caches *caches, hwloc_topology_t topology, hwloc_bitmap_t cpus)
{
    hwloc_bitmap_and(cpus, cpus, hwloc_topology_get_topology_cpuset(topology));
    hwloc_obj_t core =
        hwloc_get_next_obj_covering_cpuset_by_type(topology, cpus, HWLOC_OBJ_L2CACHE, NULL);
    if (core && kib_of(core) > 0)
        caches->core_kib = (uint16_t)sley_min((int64_t)kib_of(core), UINT16_MAX);

    hwloc_obj_type_t last = hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_L3CACHE) > 0
                                ? HWLOC_OBJ_L3CACHE
                                : HWLOC_OBJ_L2CACHE;
    uint64_t shared = 0;
    for (hwloc_obj_t cache = NULL;
         (cache = hwloc_get_next_obj_covering_cpuset_by_type(topology, cpus, last, cache));)
        shared += kib_of(cache);
    if (shared > 0)
        caches->shared_kib = (uint32_t)shared;

    hwloc_obj_t common = hwloc_get_obj_covering_cpuset(topology, cpus);
    if (common && !hwloc_get_cache_covering_cpuset(topology, cpus))
        caches->distance =
            common->type == HWLOC_OBJ_PACKAGE ||
                    hwloc_get_ancestor_obj_by_type(topology, HWLOC_OBJ_PACKAGE, common)
                ? SLEY_DISTANCE_PACKAGE
                : SLEY_DISTANCE_MACHINE;
}

struct sley_caches sley_caches_find(const cpu_set_t *cpus)
{
    struct sley_caches caches = SLEY_USUAL_CACHES;
    hwloc_topology_t topology = sley_topology_load();
    if (!topology)
        return caches;
    hwloc_bitmap_t set = hwloc_bitmap_alloc();
    if (set && hwloc_cpuset_from_glibc_sched_affinity(topology, set, cpus, sizeof *cpus) == 0)
        survey(&caches, topology, set);
    hwloc_bitmap_free(set);
    hwloc_topology_destroy(topology);
    return caches;
}

static bool are_known(void *arg)
{
    struct sley_tuning *tuning = arg;
    return atomic_load(&tuning->caches) != 0;
}

cpu_set_t sley_comm_all_cpus(const sley_comm *comm)
{
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    for (int r = 0; r < comm->size; r++)
        CPU_OR(&cpus, &cpus, &sley_comm_member(comm, r)->cpus.mask);
    return cpus;
}

struct sley_caches sley_caches_agree(const sley_comm *comm)
{
    struct sley_tuning *tuning = &comm->control->tuning;
    struct sley_bell *bell = &comm->control->start_bell;
    if (!are_known(tuning) && atomic_exchange(&tuning->caches_claimed, true))
        sley_wait(&(struct sley_wait){.ready = are_known,
                                      .arg = tuning,
                                      .bell = bell,
                                      .patience = SLEY_WAIT_SLEEP,
                                      .timeout_us = PATIENCE_US});
    struct sley_caches caches;
    uint64_t word;
    if (!are_known(tuning)) {
        cpu_set_t cpus = sley_comm_all_cpus(comm);
        caches = sley_caches_find(&cpus);
        memcpy(&word, &caches, sizeof word);
        atomic_compare_exchange_strong(&tuning->caches, &(uint64_t){0}, word);
        sley_bell_ring(bell);
    }
    word = atomic_load(&tuning->caches);
    memcpy(&caches, &word, sizeof caches);
    return caches;
}
