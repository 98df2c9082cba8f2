/* A rank of a trial: it strikes itself when the plan says so, and judges every error. */
#include "comm/common.h"
#include "recovery/chaos/trial.h"
#include "recovery/chaos/work.h"

#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

struct rank {
    struct trial *trial;
    int process;
    sley_comm_options options;
    sley_comm *comm;
    int process_of[MAX_PROCESSES]; /* each rank of `comm` */

    enum step step;
    double began, last_length; /* seconds */
    struct fault *fault;       /* this process's, while its timer runs */
    timer_t timer;
};

static int signal_of(const struct fault *fault)
{
    return fault->kind == FAULT_KILL ? SIGKILL : SIGSTOP;
}

/* The kernel sends the signal, so it strikes between any two instructions. */
static void arm(struct rank *rank, struct fault *fault)
{
    const struct trial *trial = rank->trial;
    bool repeats = rank->step > 0 && trial->work[rank->step] != 0 &&
                   trial->work[rank->step] == trial->work[rank->step - 1];
    double longest = trial->work[rank->step] != 0 ? 1e-3 : getenv("SLEY_HOSTS") ? 5e-2 : 4e-3;
    double delay = repeats ? fault->moment * rank->last_length : longest * pow(0.01, fault->moment);
    struct itimerspec when = {.it_value = {(time_t)delay, 1 + (long)(fmod(delay, 1) * 999999998)}};
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = signal_of(fault)};
    rank->fault = fault;
    atomic_store(&fault->armed, true);
    CHECK(timer_create(CLOCK_MONOTONIC, &event, &rank->timer) == 0);
    CHECK(timer_settime(rank->timer, 0, &when, NULL) == 0);
}

static void begin(struct rank *rank, enum step step)
{
    struct trial *trial = rank->trial;
    rank->step = step;
    atomic_store(&trial->steps[rank->process], step);
    rank->began = now_seconds();
    for (struct fault *fault = trial->faults; fault < trial->faults + trial->fault_count; fault++) {
        if (fault->process == rank->process && fault->step == step)
            arm(rank, fault);
    }
}

static void end(struct rank *rank)
{
    rank->last_length = now_seconds() - rank->began;
    if (!rank->fault)
        return;
    struct itimerspec left;
    CHECK(timer_settime(rank->timer, 0, &(struct itimerspec){0}, &left) == 0);
    timer_delete(rank->timer);
    if (left.it_value.tv_sec != 0 || left.it_value.tv_nsec != 0) {
        atomic_store(&rank->fault->missed, true);
        raise(signal_of(rank->fault));
    }
    rank->fault = NULL;
}

static bool is_victim(const struct trial *trial, int process)
{
    for (int i = 0; i < trial->fault_count; i++) {
        const struct fault *fault = &trial->faults[i];
        if (fault->process == process && fault->kind != FAULT_DELAY && atomic_load(&fault->armed))
            return true;
    }
    return false;
}

static bool is_out(const struct trial *trial, int process)
{
    return is_victim(trial, process) || atomic_load(&trial->gave_up[process]);
}

/* Under a short timeout, a slow machine can do this to a sound library; the trial is then run again
 * with a longer one. */
static void object(const struct rank *rank, const char *objection)
{
    struct trial *trial = rank->trial;
    if (is_victim(trial, rank->process) || atomic_exchange(&trial->blamed_wrong, true))
        return;
    fprintf(stderr, "seed %" PRIu64 ", process %d, step %d: %s: %s\n", trial->seed, rank->process,
            rank->step, objection, sley_last_error());
    CHECK(trial->hasty);
}

/* The last error names a first cause, and no rank that only suffered from it. */
static void judge(const struct rank *rank, const int *process_of, bool may_blame_more)
{
    /* The calls do differ if one rank gives up on a signal just as its sender wakes and goes on. */
    if (rank->trial->hasty && error_has("calls differ") && error_has("called window_destroy"))
        return;
    int blamed[MAX_PROCESSES];
    int count = sley_last_error_ranks(blamed, MAX_PROCESSES);
    int guilty = 0;
    for (int i = 0; i < count; i++)
        guilty += is_out(rank->trial, process_of[blamed[i]]);
    /* A rank that stopped before it could say which it is has only its pid named. */
    for (int p = 0; count == 0 && p <= rank->trial->size; p++) {
        char pid[32];
        snprintf(pid, sizeof pid, "(pid %d) does not answer", atomic_load(&rank->trial->pids[p]));
        guilty += is_out(rank->trial, p) && error_has(pid);
    }
    if (guilty == 0 || (guilty < count && !may_blame_more))
        object(rank, "the blame is wrong");
}

/* No communicator has two successors. */
static void record_succession(struct trial *trial, uint64_t parent, uint64_t child)
{
    for (struct succession *entry = trial->successions;; entry++) {
        CHECK(entry < trial->successions + MAX_SUCCESSIONS);
        uint64_t found = 0;
        if (!atomic_compare_exchange_strong(&entry->parent, &found, parent) && found != parent)
            continue;
        found = 0;
        CHECK(atomic_compare_exchange_strong(&entry->child, &found, child) || found == child);
        return;
    }
}

static void move_to(struct rank *rank, sley_comm *child)
{
    record_succession(rank->trial, info_of(rank->comm).hash, info_of(child).hash);
    sley_comm_destroy(rank->comm);
    rank->comm = child;
}

/* Learn which process each rank is. Every rank has shown its own before it can start. */
static void find_processes(struct rank *rank)
{
    for (int r = 0; r < sley_comm_size(rank->comm); r++) {
        sley_peer_info peer = {.size = sizeof peer};
        CHECK_OK(sley_comm_get_peer(rank->comm, &peer, r));
        int process = 0;
        while (atomic_load(&rank->trial->pids[process]) != peer.pid)
            CHECK(++process < MAX_PROCESSES);
        rank->process_of[r] = process;
    }
}

static bool work(struct rank *rank, enum step first)
{
    find_processes(rank);
    for (enum step step = first; step < first + STINT; step++) {
        uint64_t seed = rank->trial->work[step];
        begin(rank, step);
        sley_status st = work_run(rank->comm, seed);
        end(rank);
        if (st == SLEY_OK)
            continue;
        judge(rank, rank->process_of, work_blames_widely(seed));
        /* The member barrier's errors are not the communicator's. */
        if (!work_blames_widely(seed))
            return false;
        break;
    }
    /* A rank that is through this may go on to shrink, which ends it for the others. */
    sley_status st = sley_barrier(rank->comm, 0, NULL);
    if (st != SLEY_OK && !(st == SLEY_EABORTED && error_has("is shrinking")))
        judge(rank, rank->process_of, false);
    return st == SLEY_OK;
}

/* Whether the ranks that no fault has touched are enough to agree. */
static bool should_agree(const struct rank *rank)
{
    int size = sley_comm_size(rank->comm);
    int sound = 0;
    for (int r = 0; r < size; r++)
        sound += !is_out(rank->trial, rank->process_of[r]);
    /* Two faults may take two rounds, and the first leaves fewer. */
    return sley_comm_hosts(rank->comm) == 1 || 2 * sound > size;
}

static bool shrink(struct rank *rank, enum step step)
{
    sley_comm *child = NULL;
    sley_shrink_options options = {.size = sizeof options,
                                   .grace_us = 3 * rank->options.timeout_us};
    begin(rank, step);
    sley_status st = sley_comm_shrink(&child, rank->comm, &options, NULL);
    end(rank);
    atomic_fetch_add(&rank->trial->shrinks, 1);
    if (st != SLEY_OK && should_agree(rank))
        object(rank, "a sound rank could not shrink");
    if (st == SLEY_OK)
        move_to(rank, child);
    return st == SLEY_OK;
}

/* Returns whether there is a new communicator. */
static bool grow(struct rank *rank)
{
    struct trial *trial = rank->trial;
    bool old = rank->comm != NULL;
    if (old)
        atomic_store(&trial->grown_size, sley_comm_size(rank->comm) + 1);
    int size = atomic_load(&trial->grown_size);
    sley_comm *child = NULL;
    begin(rank, STEP_GROW);
    sley_status st =
        sley_comm_grow(&child, rank->comm, &trial->grow_id,
                       old ? sley_comm_rank(rank->comm) : size - 1, size, &rank->options);
    end(rank);
    rank->process_of[size - 1] = trial->size;
    if (st != SLEY_OK && old)
        judge(rank, rank->process_of, st == SLEY_ETIMEDOUT);
    if (st == SLEY_OK && old)
        move_to(rank, child);
    else if (st == SLEY_OK)
        rank->comm = child;
    return st == SLEY_OK;
}

static bool start(struct rank *rank)
{
    struct trial *trial = rank->trial;
    for (int r = 0; r < trial->size; r++)
        rank->process_of[r] = r;
    begin(rank, STEP_INIT);
    sley_status st =
        sley_comm_init(&rank->comm, &trial->first_id, rank->process, trial->size, &rank->options);
    end(rank);
    /* Hosts know of each other only through the root. */
    if (st != SLEY_OK)
        judge(rank, rank->process_of, getenv("SLEY_HOSTS") != NULL);
    return st == SLEY_OK;
}

/* Returns whether the process was still in the job at its end. */
static bool live(struct rank *rank)
{
    bool grown = false;
    if (rank->process == rank->trial->size) {
        while (atomic_load(&rank->trial->grown_size) == 0)
            sleep_seconds(0.002);
        if (atomic_load(&rank->trial->grown_size) < 0 || !(grown = grow(rank)))
            return false;
    } else {
        if (!start(rank))
            return false;
        work(rank, STEP_FIRST_WORK);
        if (!shrink(rank, STEP_SHRINK))
            return false;
        grown = work(rank, STEP_SECOND_WORK) && grow(rank);
    }
    if (grown)
        work(rank, STEP_THIRD_WORK);
    if (!shrink(rank, STEP_LAST_SHRINK))
        return false;
    find_processes(rank);
    if (sley_comm_finalize(rank->comm) != SLEY_OK)
        judge(rank, rank->process_of, false);
    return true;
}

void be_rank(struct trial *trial, int process)
{
    atomic_store(&trial->pids[process], getpid());
    int descriptors = count_entries("/proc/self/fd");
    int threads = count_entries("/proc/self/task");
    struct rank rank = {trial, process,
                        .options = {sizeof rank.options, SECONDS(trial->timeout), .threads = 1}};
    if (!live(&rank))
        atomic_store(&trial->gave_up[process], true);
    sley_comm_destroy(rank.comm);
    atomic_store(&trial->steps[process], STEP_COUNT);
    AWAIT(count_entries("/proc/self/task") == threads);
    /* A process that has used the network keeps the two that wake its progress thread. */
    CHECK(count_entries("/proc/self/fd") <= descriptors + (getenv("SLEY_HOSTS") ? 2 : 0));
    CHECK(count_lines("/proc/self/maps", "memfd:sley") == 0);
}
