#include "comm/life.h"

#include "base/settings.h"
#include "base/thread.h"

#include <errno.h>

static void *keeper_main(void *arg)
{
    struct sley_keeper *keeper = arg;
    for (uint64_t request = 1;; request++) {
        sley_wait_counter(&keeper->asked, request, &keeper->bell, SLEY_WAIT_SLEEP);
        if (!keeper->member)
            return NULL;
        if (keeper->hold)
            pthread_mutex_lock(&keeper->member->life);
        else
            pthread_mutex_unlock(&keeper->member->life);
        atomic_store(&keeper->done, request);
        sley_bell_ring(&keeper->bell);
    }
}

static uint64_t post(struct sley_keeper *keeper, struct sley_member *member, bool hold)
{
    keeper->member = member;
    keeper->hold = hold;
    uint64_t request = atomic_fetch_add(&keeper->asked, 1) + 1;
    sley_bell_ring(&keeper->bell);
    return request;
}

static sley_status ask(struct sley_keeper *keeper, struct sley_member *member, bool hold)
{
    pthread_mutex_lock(&keeper->lock);
    sley_status st = keeper->running
                         ? SLEY_OK
                         : sley_thread_start(&keeper->thread, "sley-keeper", keeper_main, keeper);
    keeper->running = st == SLEY_OK;
    if (keeper->running)
        sley_wait_counter(&keeper->done, post(keeper, member, hold), &keeper->bell,
                          SLEY_WAIT_SLEEP);
    pthread_mutex_unlock(&keeper->lock);
    return st;
}

void sley_keeper_init(struct sley_keeper *keeper)
{
    pthread_mutex_init(&keeper->lock, NULL);
}

sley_status sley_keeper_hold(struct sley_keeper *keeper, struct sley_member *member)
{
    if (!sley_process_has_robust_mutexes()) {
        member->process = sley_process_self();
        member->polled = true;
        return SLEY_OK;
    }
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    int error = pthread_mutex_init(&member->life, &attributes);
    pthread_mutexattr_destroy(&attributes);
    if (error != 0)
        return sley_fail_errno(error, "cannot create a robust mutex");
    sley_status st = ask(keeper, member, true);
    member->watched = st == SLEY_OK;
    return st;
}

void sley_keeper_let_go(struct sley_keeper *keeper, struct sley_member *member)
{
    if (member->watched)
        ask(keeper, member, false);
}

void sley_keeper_stop(struct sley_keeper *keeper)
{
    if (keeper->running) {
        post(keeper, NULL, false);
        pthread_join(keeper->thread, NULL);
    }
    pthread_mutex_destroy(&keeper->lock);
}

enum sley_member_state sley_member_probe(struct sley_member *member)
{
    int32_t state = atomic_load(&member->state);
    if (state == SLEY_MEMBER_PRESENT && member->polled && sley_process_has_ended(member->process)) {
        atomic_compare_exchange_strong(&member->state, &state, SLEY_MEMBER_DEAD);
        return atomic_load(&member->state);
    }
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
    struct sley_member *member = &control->members[rank];
    int32_t loss = atomic_load(&member->network.loss);
    if (atomic_load(&member->state) == SLEY_MEMBER_LEFT)
        sley_fail(SLEY_EPEER, "%s destroyed its communicator", who);
    else if (loss == SLEY_LOSS_SILENT)
        sley_fail(SLEY_EPEER,
                  "%s, whose host was silent for %s s (SLEY_HEARTBEAT_TIMEOUT), was cut off, "
                  "stopped or died",
                  who, sley_setting_text(SLEY_SETTING_HEARTBEAT_TIMEOUT));
    else
        sley_fail(SLEY_EPEER, "%s %s", who,
                  loss == SLEY_LOSS_BROKEN ? "lost its connection or died" : "died");
    sley_rankset_add(&sley_error_last()->ranks, rank);
    return SLEY_EPEER;
}
