/* What shrinking and growing have in common: the attempt to give a communicator a successor. */
#ifndef SLEY_COMM_RECOVERY_SUCCESSOR_H
#define SLEY_COMM_RECOVERY_SUCCESSOR_H

#include "comm/config.h"

struct sley_succession {
    sley_comm *parent;
    struct sley_config config; /* the child's */
    int64_t grace_us;          /* positive, or SLEY_TIMEOUT_NEVER */
    unsigned aborts;           /* the parent's count when the call began */
};

/* `parent` has been checked. The grace starts as the child's timeout. */
sley_status sley_succession_init(struct sley_succession *succession, sley_comm *parent,
                                 const sley_comm_options *options);

/* Fails once the parent has been aborted during the call. */
sley_status sley_succession_check(const struct sley_succession *succession);

/* Fails if this rank has had the parent's successor. */
sley_status sley_check_no_successor(const sley_comm *parent);

/* The error of a rank whose part `ledger` has ended without giving it a successor. */
sley_status sley_fail_evicted(const sley_comm *parent, const struct sley_ledger *ledger);

/* Start a communicator of `members`, among which this rank is. `round` is that of the agreement, or
 * 0 if the caller named them. Errors name ranks of the parent. */
sley_status sley_successor_start(sley_comm **child, const struct sley_succession *succession,
                                 const struct sley_rankset *members, uint64_t round);

#endif
