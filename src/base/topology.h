/* The machine's topology, from hwloc, and binding by it. */
#ifndef SLEY_BASE_TOPOLOGY_H
#define SLEY_BASE_TOPOLOGY_H

#include <sley/core.h>

#include <sched.h>

struct hwloc_topology;

/* Read it afresh, with every CPU, allowed or not. For hwloc_topology_destroy(); null on failure. */
struct hwloc_topology *sley_topology_load(void);

/* sley_bind(), with the mask to share out. */
sley_status sley_bind_within(const cpu_set_t *mask, int rank, int ranks);

#endif
