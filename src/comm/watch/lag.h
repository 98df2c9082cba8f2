/* Finding stragglers, without a clock read in an operation that nobody waits in. The first rank to
 * wait posts since when; one that enters later finds that, and charges itself the difference. */
#ifndef SLEY_COMM_WATCH_LAG_H
#define SLEY_COMM_WATCH_LAG_H

#include "comm/notice.h"

static inline struct sley_lag *sley_lag_of(const sley_comm *comm, int rank, bool barrier)
{
    return &sley_comm_member(comm, rank)->vigil.lag[barrier];
}

void sley_lag_charge(struct sley_lag *lag, int64_t lag_ns);

/* This rank enters operation `number`. */
static inline void sley_lag_arrive(const sley_comm *comm, uint64_t number, bool barrier)
{
    struct sley_host_vigil *host = &comm->control->vigil;
    /* Acquire, paired with the store in sley_lag_post(): the time is this operation's. */
    if (atomic_load_explicit(&host->waited_in, memory_order_acquire) == number)
        sley_lag_charge(sley_lag_of(comm, comm->rank, barrier),
                        sley_now_ns() - atomic_load(&host->waiting_since_ns));
}

/* A rank has been waiting in operation `number` since then. */
void sley_lag_post(const sley_comm *comm, uint64_t number, int64_t since_ns);

/* Pass that on to the host of `peer`, which is remote. */
void sley_lag_tell(sley_comm *comm, int peer, uint64_t number);

sley_notice_fn sley_lag_hear;

/* Print the totals, if the settings ask for that and this is the rank to. */
void sley_lag_summarize(const sley_comm *comm);

#endif
