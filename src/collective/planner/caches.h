/* What the model needs of the hwloc topology. */
#ifndef SLEY_COLLECTIVE_PLANNER_CACHES_H
#define SLEY_COLLECTIVE_PLANNER_CACHES_H

#include "comm/comm.h"

/* The smallest part of the machine that holds all the ranks' CPUs. */
enum sley_distance {
    SLEY_DISTANCE_CACHE = 1,
    SLEY_DISTANCE_PACKAGE,
    SLEY_DISTANCE_MACHINE
};

/* One word, never zero, so that ranks can agree on it without a lock. */
struct sley_caches {
    uint32_t shared_kib; /* of all the last-level caches that the CPUs reach */
    uint16_t core_kib;   /* of one second-level cache */
    uint16_t distance;
};

/* What stands in where hwloc finds nothing. */
#define SLEY_USUAL_CACHES ((struct sley_caches){16384, 512, SLEY_DISTANCE_CACHE})

struct sley_caches sley_caches_find(const cpu_set_t *cpus);

/* The CPUs of all ranks. */
cpu_set_t sley_comm_all_cpus(const sley_comm *comm);

/* Their caches, the same on every rank. The first to ask finds them. */
struct sley_caches sley_caches_agree(const sley_comm *comm);

/* Whether an input and an output of `bytes` on each of `ranks` are more than the caches hold. */
static inline bool sley_caches_outgrown(struct sley_caches caches, int ranks, int64_t bytes)
{
    return 2 * bytes > INT64_C(1024) * caches.shared_kib / ranks;
}

/* Whether a result of `bytes` is best written past the caches. Short ones never wait for hwloc. */
static inline bool sley_result_streams(const sley_comm *comm, int64_t bytes)
{
    return bytes >= INT64_C(256) * 1024 &&
           sley_caches_outgrown(sley_caches_agree(comm), comm->size, bytes);
}

#endif
