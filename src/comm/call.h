/* One rank's share of one collective, from its stamp to its end. While it waits, it finds out
 * which rank is at fault if the wait cannot end. */
#ifndef SLEY_COMM_CALL_H
#define SLEY_COMM_CALL_H

#include "comm/comm.h"

struct sley_call {
    sley_comm *comm;
    uint64_t number;
    uint32_t hash; /* of the number and the stamp; every data flag carries it */
    int64_t timeout_us;
    uint8_t kind;
    pthread_t caller;  /* whose waits count as the rank's */
    int64_t traced_ns; /* when it began, or 0 */
};

/* Publish the stamp. Fails if the communicator has failed, or if the stream has `cancelled` the
 * work, which then counts as refused. */
sley_status sley_call_begin(struct sley_call *call, sley_comm *comm, const struct sley_stamp *stamp,
                            bool cancelled);

/* End a call that began, with the status `st` of its work. A failure becomes the communicator's,
 * if it has none yet. */
sley_status sley_call_end(const struct sley_call *call, sley_status st);

static inline sley_status sley_fail_cancelled(void)
{
    return sley_fail(SLEY_EABORTED, "earlier work on its stream had failed");
}

/* Take no part in the next collective. */
void sley_call_skip(sley_comm *comm, enum sley_call_kind kind, const char *reason);

/* Wait until the upper half of `*flag`, which `peer` sets, is `step`; its lower half must then be
 * the call's hash. It lies in the memory of `holder`, whose bell is rung when it changes. Any
 * thread of the rank may wait.
 *
 * `*since_ns` starts as zero, and waits that share it share one deadline. Every failure is the
 * communicator's. */
sley_status sley_call_await(const struct sley_call *call, int peer, _Atomic uint64_t *flag,
                            uint32_t step, int holder, int64_t *since_ns);

/* The poll of a call that waits for something else than a flag: looks for the communicator's
 * failure, and at the next few peers. `*next_probe` starts as any rank. Every failure is the
 * communicator's. */
sley_status sley_call_watch(const struct sley_call *call, int *next_probe);

static inline uint64_t sley_call_flag(const struct sley_call *call, uint32_t step)
{
    return (uint64_t)step << 32 | call->hash;
}

#endif
