/* Waits that have turned slow: showing them to onlookers, and warning of them. */
#ifndef SLEY_COMM_WATCH_SLOW_H
#define SLEY_COMM_WATCH_SLOW_H

#include "comm/comm.h"

/* Record that this rank has been waiting since then, for `peer` or for no rank in particular.
 * Returns true, to one rank of the host, when it is time to warn of the stall. */
bool sley_note_slow(sley_comm *comm, enum sley_activity activity, int peer, int64_t since_ns);

/* Warn that this rank is still waiting for `what`, which `ranks` owe. */
void sley_warn_slow(sley_comm *comm, const char *what, const struct sley_rankset *ranks,
                    int64_t since_ns);

/* Both, for a wait for one peer, or for any if that is negative. */
void sley_watch_slow(sley_comm *comm, enum sley_activity activity, const char *what, int peer,
                     int64_t since_ns);

#endif
