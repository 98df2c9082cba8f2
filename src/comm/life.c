#include "comm/life.h"

#include "base/thread.h"

#include <errno.h>

enum stage {
    STARTING,
    HOLDING,
    STOPPING
};

static void advance(struct sley_keeper *keeper, enum stage stage)
{
    atomic_store(&keeper->stage, stage);
    sley_bell_ring(&keeper->bell);
}

static void *keeper_main(void *arg)
{
    struct sley_keeper *keeper = arg;
    pthread_mutex_lock(&keeper->member->life);
    advance(keeper, HOLDING);
    sley_wait_counter(&keeper->stage, STOPPING, &keeper->bell, SLEY_WAIT_SLEEP);
    pthread_mutex_unlock(&keeper->member->life);
    return NULL;
}

sley_status sley_keeper_start(struct sley_keeper *keeper, struct sley_member *member)
{
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    int error = pthread_mutex_init(&member->life, &attributes);
    pthread_mutexattr_destroy(&attributes);
    if (error != 0)
        return sley_fail_errno(error, "cannot create a robust mutex");

    keeper->member = member;
    sley_status st = sley_thread_start(&keeper->thread, "sley-keeper", keeper_main, keeper);
    if (st != SLEY_OK) {
        keeper->member = NULL;
        return st;
    }
    sley_wait_counter(&keeper->stage, HOLDING, &keeper->bell, SLEY_WAIT_SLEEP);
    member->watched = true;
    return SLEY_OK;
}

void sley_keeper_stop(struct sley_keeper *keeper)
{
    if (!keeper->member)
        return;
    advance(keeper, STOPPING);
    pthread_join(keeper->thread, NULL);
}

enum sley_member_state sley_member_probe(struct sley_member *member)
{
    int32_t state = atomic_load(&member->state);
    if (state != SLEY_MEMBER_PRESENT || !member->watched)
        return state;
    int result = pthread_mutex_trylock(&member->life);
    if (result == EOWNERDEAD) {
        atomic_compare_exchange_strong(&member->state, &state, SLEY_MEMBER_DEAD);
        pthread_mutex_consistent(&member->life);
    }
    if (result == EOWNERDEAD || result == 0)
        pthread_mutex_unlock(&member->life);
    return atomic_load(&member->state);
}

sley_status sley_fail_gone(struct sley_control *control, int rank)
{
    char who[128] = "";
    sley_append_member(who, sizeof who, control, rank);
    bool left = atomic_load(&control->members[rank].state) == SLEY_MEMBER_LEFT;
    sley_fail(SLEY_EPEER, "%s %s", who, left ? "destroyed its communicator" : "died");
    sley_rankset_add(&sley_error_last()->ranks, rank);
    return SLEY_EPEER;
}
