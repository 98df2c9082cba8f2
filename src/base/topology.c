#include "base/topology.h"

#include "base/cpus.h"
#include "base/error.h"

#include <sley/bind.h>

#include <errno.h>
#include <hwloc.h>
#include <hwloc/glibc-sched.h>
#include <pthread.h>

struct hwloc_topology *sley_topology_load(void)
{
    hwloc_topology_t topology = NULL;
    if (hwloc_topology_init(&topology) != 0)
        return NULL;
    /* That component moves the calling thread from CPU to CPU to question each. */
    hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
    hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
    if (hwloc_topology_load(topology) == 0)
        return topology;
    hwloc_topology_destroy(topology);
    return NULL;
}

/* Kept, since reading it takes milliseconds and the ranks that a launcher forks all need it. */
static hwloc_topology_t machine;

static void load_machine(void)
{
    machine = sley_topology_load();
}

static hwloc_obj_t next_in(hwloc_const_bitmap_t mask, hwloc_obj_type_t type, hwloc_obj_t previous)
{
    return hwloc_get_next_obj_covering_cpuset_by_type(machine, mask, type, previous);
}

static int count_in(hwloc_const_bitmap_t mask, hwloc_obj_type_t type)
{
    int count = 0;
    for (hwloc_obj_t object = NULL; (object = next_in(mask, type, object));)
        count++;
    return count;
}

/* Take the other ranks' shares out of `mask`. */
static void narrow(hwloc_bitmap_t mask, int rank, int ranks)
{
    hwloc_obj_type_t unit = count_in(mask, HWLOC_OBJ_CORE) >= ranks ? HWLOC_OBJ_CORE : HWLOC_OBJ_PU;
    int units = count_in(mask, unit);
    /* hwloc lists neighbours together, so a share tends to have one cache and one memory node. */
    int64_t index = 0;
    for (hwloc_obj_t object = NULL; units >= ranks && (object = next_in(mask, unit, object));) {
        if (index++ * ranks / units != rank)
            hwloc_bitmap_andnot(mask, mask, object->cpuset);
    }
}

/* For hwloc_bitmap_free(). Null comes with the last error. */
static hwloc_bitmap_t share_of(const cpu_set_t *mask, int rank, int ranks)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (rank < 0 || rank >= ranks) {
        sley_fail(SLEY_EINVAL, "there is no rank %d of %d", rank, ranks);
        return NULL;
    }
    pthread_once(&once, load_machine);
    hwloc_bitmap_t share = machine ? hwloc_bitmap_alloc() : NULL;
    if (!share) {
        sley_fail(SLEY_ESYSTEM, "hwloc cannot read the machine's topology");
        return NULL;
    }
    /* hwloc's own settings can describe another machine, of which the mask says nothing. */
    if (hwloc_topology_is_thissystem(machine))
        hwloc_cpuset_from_glibc_sched_affinity(machine, share, mask, sizeof *mask);
    else
        hwloc_bitmap_copy(share, hwloc_topology_get_topology_cpuset(machine));
    narrow(share, rank, ranks);
    return share;
}

/* Only an aid, so a system that refuses is left as it is. */
static void prefer_near_memory(hwloc_const_bitmap_t share)
{
    const int flags = HWLOC_MEMBIND_THREAD | HWLOC_MEMBIND_BYNODESET;
    hwloc_bitmap_t nodes = hwloc_bitmap_alloc();
    hwloc_membind_policy_t policy = HWLOC_MEMBIND_MIXED;
    if (nodes && hwloc_get_nbobjs_by_type(machine, HWLOC_OBJ_NUMANODE) > 1)
        hwloc_get_membind(machine, nodes, &policy, flags);
    if (policy == HWLOC_MEMBIND_FIRSTTOUCH && hwloc_cpuset_to_nodeset(machine, share, nodes) == 0 &&
        hwloc_bitmap_weight(nodes) == 1)
        hwloc_set_membind(machine, nodes, HWLOC_MEMBIND_BIND, flags); /* not strict: a preference */
    hwloc_bitmap_free(nodes);
}

sley_status sley_bind_within(const cpu_set_t *mask, int rank, int ranks)
{
    hwloc_bitmap_t share = share_of(mask, rank, ranks);
    if (!share)
        return sley_error_last()->status;
    sley_status st = SLEY_OK;
    if (hwloc_set_cpubind(machine, share, HWLOC_CPUBIND_THREAD) == 0)
        prefer_near_memory(share);
    else
        st = sley_fail_errno(errno, "cannot bind to its CPUs");
    hwloc_bitmap_free(share);
    return st;
}

sley_status sley_bind(int rank, int ranks)
{
    struct sley_cpus own;
    sley_cpus_read(&own);
    return sley_bind_within(&own.mask, rank, ranks);
}

sley_status sley_cpu_share(int *cpus, int capacity, int *count, int rank, int ranks)
{
    if (!count || (!cpus && capacity > 0))
        return sley_fail_null(count ? "cpus" : "count");
    struct sley_cpus own;
    sley_cpus_read(&own);
    hwloc_bitmap_t share = share_of(&own.mask, rank, ranks);
    if (!share)
        return sley_error_last()->status;
    *count = 0;
    for (int cpu = -1; (cpu = hwloc_bitmap_next(share, cpu)) >= 0; ++*count) {
        if (*count < capacity)
            cpus[*count] = cpu;
    }
    hwloc_bitmap_free(share);
    return SLEY_OK;
}
