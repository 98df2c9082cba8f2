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

#include "base/text.h"
#include "base/util.h"
#include "base/words.h"

#include <sley/comm.h>

#include <stdatomic.h>

/* Why a meeting failed. Members that were waiting in it at the time fail for the same reason. */
struct sley_verdict {
    int64_t status; /* SLEY_EINVAL for a refusal */
    int64_t timeout_us;
    int64_t other;                /* the rank that is gone, or whose call differs */
    uint64_t operation;           /* the collective that it is in, if not a meeting */
    struct sley_rankset list;     /* the author's */
    struct sley_rankset evidence; /* the ranks that did not arrive, or the other's list */
};

struct sley_seat {
    _Alignas(SLEY_APART) _Atomic uint64_t mark; /* hash of the list, call counter and phase */
    _Atomic int64_t since_ns;
    _Atomic uint64_t list[SLEY_WORDS_OF(struct sley_rankset)];
    _Atomic int64_t verdict_ns; /* a sequence lock: 0 while `verdict` is being written */
    _Atomic uint64_t verdict[SLEY_WORDS_OF(struct sley_verdict)];
    int64_t refusals_from_ns; /* the rank's own: it heeds no refusal that is older */
};

/* A seat on its way to another host. */
struct sley_seat_copy {
    uint64_t mark; /* 0 if it has nothing to tell */
    int64_t since_ns;
    struct sley_rankset list;
    int64_t verdict_ns; /* likewise */
    struct sley_verdict verdict;
};

void sley_seat_read(struct sley_seat_copy *copy, const struct sley_seat *seat);

/* Write the mirror of a remote rank's seat. The times are by this host's clock. */
void sley_seat_mirror(const sley_comm *comm, int rank, const struct sley_seat_copy *copy);

/* The handler of SLEY_NOTICE_RELEASE. */
void sley_meeting_hear_release(sley_comm *comm, int from, const void *data, size_t bytes);

/* Meet the ranks in `list`, which has the caller. The timeout is positive or NEVER. It fails once
 * the rank has aborted more often than `aborts`. */
sley_status sley_meet(sley_comm *comm, const struct sley_rankset *list, int64_t timeout_us,
                      unsigned aborts);

/* Tell the ranks that expect this one at a meeting that it has refused the call. */
void sley_meeting_refuse(sley_comm *comm);

#endif
