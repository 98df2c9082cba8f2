/* Telling whether a rank still lives.
 *
 * A keeper thread holds a robust mutex in the rank's record for as long as the rank exists. When
 * its process ends, however it ends, the kernel marks the mutex. This takes no descriptor and no
 * privilege, and a forked child that lives on does not hide the death. */
#ifndef SLEY_COMM_LIFE_H
#define SLEY_COMM_LIFE_H

#include "comm/control.h"

struct sley_keeper {
    struct sley_member *member; /* null until started */
    pthread_t thread;
    _Atomic uint64_t stage;
    struct sley_bell bell;
};

/* Returns once the mutex is held. `keeper` must not move until it is stopped. */
sley_status sley_keeper_start(struct sley_keeper *keeper, struct sley_member *member);

/* The member must be marked as having left, or never have been present. */
void sley_keeper_stop(struct sley_keeper *keeper);

/* The member's state, brought up to date. */
enum sley_member_state sley_member_probe(struct sley_member *member);

static inline bool sley_member_gone(struct sley_member *member)
{
    return sley_member_probe(member) >= SLEY_MEMBER_LEFT;
}

/* SLEY_EPEER, blaming `rank`, which has gone: "rank 2 (pid 4711 on host) died". */
sley_status sley_fail_gone(struct sley_control *control, int rank);

/* A poll looks at this many members, and the next poll at the next ones, so that the cost of
 * waiting does not grow with the number of ranks. */
#define SLEY_MEMBERS_PER_POLL 32

#endif
