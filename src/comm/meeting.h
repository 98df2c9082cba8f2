/* A barrier among some of a communicator's ranks, which needs nothing of the others.
 *
 * Each rank has a seat in the control block. It marks the seat as waiting, with a hash of its
 * list; the lowest member waits until every member's seat says so, and then releases each with a
 * compare-and-swap. A rank that gives up takes its mark back the same way. There is no count to
 * keep in step, so a meeting that failed leaves nothing behind to confuse the next one.
 *
 * A member on another host sends the leader its seat, and is released by a notice. */
#ifndef SLEY_COMM_MEETING_H
#define SLEY_COMM_MEETING_H

#include "base/rankset.h"

#include <sley/comm.h>

/* Meet the ranks in `list`, which has the caller. The timeout is positive or NEVER. It fails once
 * the rank has aborted more often than `aborts`. */
sley_status sley_meet(sley_comm *comm, const struct sley_rankset *list, int64_t timeout_us,
                      unsigned aborts);

/* Tell the ranks that expect this one at a meeting that it has refused the call. */
void sley_meeting_refuse(sley_comm *comm);

#endif
