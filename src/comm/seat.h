/* A rank's seat in the control block, which shows the meeting that it is at, and its mirrors on
 * other hosts. comm/meeting.h says how seats are used. */
#ifndef SLEY_COMM_SEAT_H
#define SLEY_COMM_SEAT_H

#include "base/util.h"
#include "base/words.h"
#include "comm/verdict.h"

#include <stdatomic.h>

/* A mark is the list's hash in its upper 40 bits, then a counter of the rank's calls, which keeps
 * one call's mark from passing for the next one's, and the phase in its lowest two. */
enum sley_seat_phase {
    SLEY_SEAT_IDLE,
    SLEY_SEAT_WAITING,
    SLEY_SEAT_RELEASING, /* the leader's, from when all have arrived until it has released them */
    SLEY_SEAT_REFUSED    /* from a call with bad arguments until the next */
};

#define SLEY_MARK_PHASE UINT64_C(3)
#define SLEY_MARK_COUNTER UINT64_C(0xfffffc)
#define SLEY_MARK_HASH (~(SLEY_MARK_COUNTER | SLEY_MARK_PHASE))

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

/* Release `rank` if it waits in the meeting that the leader's `mark` is of, and charge it for how
 * long after `first_ns` it came. */
void sley_seat_release(sley_comm *comm, int rank, uint64_t mark, int64_t first_ns);

/* The handler of SLEY_NOTICE_RELEASE. */
void sley_seat_hear_release(sley_comm *comm, int from, const void *data, size_t bytes);

#endif
