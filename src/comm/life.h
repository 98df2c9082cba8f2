/* Telling whether a rank still lives.
 *
 * A keeper thread holds a robust mutex in the rank's record for as long as the rank exists. When
 * its process ends, however it ends, the kernel marks the mutex. This takes no descriptor and no
 * privilege, and a forked child that lives on does not hide the death.
 *
 * Where the system has no robust mutexes, as under qemu-user, peers poll the process instead. */
#ifndef SLEY_COMM_LIFE_H
#define SLEY_COMM_LIFE_H

#include "comm/control.h"

/* One keeper may serve several communicators of a rank. It must not move. */
struct sley_keeper {
    pthread_mutex_t lock; /* one request at a time */
    bool running;
    pthread_t thread;
    struct sley_member *member; /* the request; null tells the thread to end */
    bool hold;
    _Atomic uint64_t asked, done;
    struct sley_bell bell;
};

void sley_keeper_init(struct sley_keeper *keeper);

/* Returns once the member's mutex is held. The thread starts on first use. */
sley_status sley_keeper_hold(struct sley_keeper *keeper, struct sley_member *member);

/* The member must be marked as having left. It need not have been held. */
void sley_keeper_let_go(struct sley_keeper *keeper, struct sley_member *member);

/* It must hold nothing. */
void sley_keeper_stop(struct sley_keeper *keeper);

/* The member's state, brought up to date. */
enum sley_member_state sley_member_probe(struct sley_member *member);

static inline bool sley_member_gone(struct sley_member *member)
{
    return sley_member_probe(member) >= SLEY_MEMBER_LEFT;
}

/* Whether it counts as dead only because it cannot be reached. It may be alive behind a partition.
 */
static inline bool sley_member_lost(struct sley_member *member)
{
    return atomic_load(&member->state) == SLEY_MEMBER_DEAD &&
           atomic_load(&member->network.loss) != SLEY_LOSS_NONE;
}

/* SLEY_EPEER, blaming `rank`, which has gone: "rank 2 (pid 4711 on host) died". */
sley_status sley_fail_gone(struct sley_control *control, int rank);

/* A poll looks at this many members, and the next poll at the next ones, so that the cost of
 * waiting does not grow with the number of ranks. */
#define SLEY_MEMBERS_PER_POLL 32

#endif
