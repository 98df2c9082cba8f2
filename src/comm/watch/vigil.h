/* What the control block holds for those who look on: stragglers' totals, and the waits that stamps
 * do not show. */
#ifndef SLEY_COMM_WATCH_VIGIL_H
#define SLEY_COMM_WATCH_VIGIL_H

#include "base/util.h"

#include <stdatomic.h>
#include <stdbool.h>

enum sley_activity {
    SLEY_IN_COLLECTIVE,
    SLEY_IN_MESSAGE,
    SLEY_IN_SIGNAL,
    SLEY_IN_MEETING,
    SLEY_IN_TRANSFER
};

struct sley_lag {
    _Atomic int64_t late_arrivals, lag_ns, worst_lag_ns, wait_ns;
};

/* A rank's. It is all words, so that a mirror can copy it as such. */
struct sley_vigil {
    _Alignas(SLEY_APART) struct sley_lag lag[2]; /* in collectives, and in barriers */
    /* Its latest slow wait. */
    _Atomic int64_t polled_ns, since_ns;
    _Atomic int64_t activity;
    _Atomic int64_t awaited; /* or -1 */
};

#define SLEY_VIGIL_WORDS 12

/* A host's. */
struct sley_host_vigil {
    /* The latest operation in which a rank has waited long enough to say so, and since when. Every
     * rank reads the number as it enters an operation. */
    _Alignas(SLEY_APART) _Atomic uint64_t waited_in;
    _Atomic int64_t waiting_since_ns;
    _Atomic uint64_t claimed_in;

    _Alignas(SLEY_APART) _Atomic int64_t warned_ns;
    atomic_bool dumped, summarized;
};

#endif
