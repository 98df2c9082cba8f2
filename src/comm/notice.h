/* Notices: the control plane's messages between hosts. */
#ifndef SLEY_COMM_NOTICE_H
#define SLEY_COMM_NOTICE_H

#include "base/bytes.h"
#include "comm/comm.h"

#define SLEY_MAX_NOTICE 4096 /* bytes */

/* notice.c has a handler for each. */
enum sley_notice_kind {
    SLEY_NOTICE_BEAT,
    SLEY_NOTICE_RECORD,
    SLEY_NOTICE_LEDGER,
    SLEY_NOTICE_WAITING,
    SLEY_NOTICE_FAILURE,
    SLEY_NOTICE_BALLOT,
    SLEY_NOTICE_RELEASE,
    SLEY_NOTICE_LAST_LEDGER,
    SLEY_NOTICE_COUNT
};

/* Runs on the progress thread, or on one that waits, under the node's lock. So it may not wait, but
 * it may send notices. The thread's last error is kept for it. `data` has any alignment. It may
 * come a moment before start-up has ended, when all but the rank's phase is settled. */
typedef void sley_notice_fn(sley_comm *comm, int from, const void *data, size_t bytes);

/* Send a notice to a remote rank. It never waits, and works after a failure. What one rank sends
 * another arrives in order, its data included, unless their link breaks. */
void sley_notice_send(sley_comm *comm, int peer, enum sley_notice_kind kind, const void *data,
                      size_t bytes);

/* Hand one that has arrived to its handler. */
void sley_notice_take(sley_comm *comm, int from, int kind, const void *data, size_t bytes);

#endif
