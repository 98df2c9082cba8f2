/* Start-up: from a new handle to a member of a running communicator. */
#ifndef SLEY_COMM_LOBBY_H
#define SLEY_COMM_LOBBY_H

#include "comm/config.h"

/* News from outside, such as a parent's of its members. A failure ends start-up. */
struct sley_lookout {
    sley_status (*poll)(void *arg);
    int (*pid_of)(void *arg, int rank);
    void *arg;
};

/* Meet the other ranks of `job`. `lookout` may be null. The caller advances the phase. */
sley_status sley_lobby_join(sley_comm *comm, const struct sley_config *config,
                            const struct sley_job *job, const struct sley_lookout *lookout);

/* The same for all the ranks at once, in one process. */
sley_status sley_lobby_join_all(sley_comm **ranks, const struct sley_config *config);

#endif
