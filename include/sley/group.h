/* Groups: operations that are issued together, and so cannot deadlock on their order.
 *
 * Between start and end, this thread's operations on any communicators only check their arguments
 * and are recorded; buffers must last until the group has run. Different handles then run at the
 * same time, so one thread may drive several ranks. Each runs its sends and receives all at once,
 * after its other operations, which keep their order.
 *
 * Neighbouring small allreduces are merged, so all ranks must group their collectives alike. Calls
 * that take no stream, such as a split, and one-sided calls are not recorded. Do not wait for a
 * stream in a group. */
#ifndef SLEY_GROUP_H
#define SLEY_GROUP_H

#include <sley/core.h>

/* Groups nest; only the outermost end counts. */
SLEY_API sley_status sley_group_start(void);

/* The group runs once each of its streams has reached it, and holds them all until it is over. Its
 * first failure goes to each. If an operation had the null stream, this call waits for the group,
 * and returns that failure. */
SLEY_API sley_status sley_group_end(void);

#endif
