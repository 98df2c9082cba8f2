/* Giving each of a host's ranks CPUs of its own, always from within the affinity mask.
 *
 * A rank's share is an even part of the cores in the mask, or of its hardware threads if there are
 * too few cores. With too few of those too it is the whole mask, since the scheduler balances such
 * ranks better than any fixed placement. */
#ifndef SLEY_BIND_H
#define SLEY_BIND_H

#include <sley/comm.h>

/* The share of this thread's mask that `rank` of `ranks` has, as ascending CPU numbers. Writes at
 * most `capacity` of them, and how many there are to `count`. */
SLEY_API sley_status sley_cpu_share(int *cpus, int capacity, int *count, int rank, int ranks);

/* Confine this thread, and so the threads and programs that it starts later, to that share. If the
 * share is near one of several NUMA nodes and the thread has no memory policy, its memory comes
 * from that node while there is room. */
SLEY_API sley_status sley_bind(int rank, int ranks);

/* The same for a rank of `comm`, which shares the mask that it had at init with the ranks that had
 * the same one. So a rank that its launcher has bound stays where it is. A child's ranks get the
 * CPUs that they would get from the parent. Call it before the rank's first operation. */
SLEY_API sley_status sley_comm_bind(const sley_comm *comm);

#endif
