/* Verdicts: why a meeting failed. The member that finds out shows one in its seat. */
#ifndef SLEY_COMM_VERDICT_H
#define SLEY_COMM_VERDICT_H

#include "base/rankset.h"

#include <sley/comm.h>

/* Members that were waiting in the meeting at the time fail for the same reason. */
struct sley_verdict {
    int64_t status; /* SLEY_EINVAL for a refusal */
    int64_t timeout_us;
    int64_t other;                /* the rank that is gone, or whose call differs */
    uint64_t operation;           /* the collective that it is in, if not a meeting */
    struct sley_rankset list;     /* the author's */
    struct sley_rankset evidence; /* the ranks that did not arrive, or the other's list */
};

/* Show it in the seat of `author`, and wake the members. */
void sley_verdict_publish(const sley_comm *comm, int author, const struct sley_verdict *verdict,
                          int64_t when_ns);

/* Find a verdict on a meeting of `list` that was reached after `since_ns`. Returns its author, or
 * -1. */
int sley_verdict_find(const sley_comm *comm, struct sley_verdict *verdict,
                      const struct sley_rankset *list, int64_t since_ns);

/* Make it the last error. */
sley_status sley_verdict_raise(const sley_comm *comm, const struct sley_verdict *verdict,
                               int author);

#endif
