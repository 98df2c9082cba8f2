/* Working out, from the members' records, who is at fault for a collective that cannot end. Each
 * function leaves its finding as the thread's last error. */
#ifndef SLEY_COMM_BLAME_H
#define SLEY_COMM_BLAME_H

#include "comm/call.h"

/* Fails if `peer` made another call than this rank, or has gone without doing its share. */
sley_status sley_blame_peer(const struct sley_call *call, int peer);

/* Fails if one of the `ranks` is dead, whether or not it had done its share. */
sley_status sley_blame_death(const struct sley_call *call, const int *ranks, int count);

/* A flag from `peer` carried the wrong hash. */
sley_status sley_blame_mismatch(const struct sley_call *call, int peer);

/* The deadline passed while this rank waited for `peer`. */
sley_status sley_blame_stall(const struct sley_call *call, int peer);

/* The same facts before the deadline, with SLEY_EPENDING. */
sley_status sley_blame_delay(const struct sley_call *call, int peer, int64_t since_ns);

/* Whether `rank` is itself waiting for another, in a collective or for a message. */
bool sley_rank_is_waiting(const sley_comm *comm, int rank);

/* The ranks that hold up the `awaited` ones and wait for nobody. It is empty if all wait in
 * circles. */
struct sley_rankset sley_blame_beyond(sley_comm *comm, const struct sley_rankset *awaited);

/* Append a few sentences on where the `ranks` are: "; rank 2 (pid 7 on host) last finished
 * operation 6, barrier". */
void sley_append_whereabouts(char *text, size_t size, const struct sley_control *control,
                             const struct sley_rankset *ranks);

#endif
