/* A rank's part in one round of the agreement. */
#ifndef SLEY_COMM_RECOVERY_ROUND_H
#define SLEY_COMM_RECOVERY_ROUND_H

#include "comm/recovery/successor.h"

/* Report whether this rank holds the round's successor, and wait for the decree, which `ledger`
 * then shows. `ledger` is open and has this rank as a member. Those in `suspects` are not waited
 * for. Fails only if no decree can be had. */
sley_status sley_round_attend(const struct sley_succession *succession, struct sley_ledger *ledger,
                              bool ready, const struct sley_rankset *suspects);

#endif
