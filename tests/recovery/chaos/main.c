/* The chaos test: test_chaos FAULTS [FIRST_SEED [AT_ONCE]]
 *
 * Runs trials, one for each seed, until that many faults have struck. Most of a trial with a
 * stopped rank is spent asleep, so several run at once. */
#include "recovery/chaos/trial.h"
#include "recovery/chaos/work.h"
#include "support/values.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* Across hosts, destroying a communicator may wait two seconds for one that is stopped. */
#define HASTY_TIMEOUT (getenv("SLEY_HOSTS") ? 2.5 : 0.5)
#define PATIENT_TIMEOUT 60.0
#define RETRIES 2 /* of a hasty trial, each with four times the timeout */
#define MAX_TARGETS 32

/* Shared by the workers. */
struct tally {
    _Atomic uint64_t next_seed;
    atomic_int faults, trials, retries, missed;
    atomic_int of_kind[FAULT_KINDS];
    atomic_int at_target[MAX_TARGETS]; /* each kind of work, and then init, shrink and grow */
};

static const char *const kind_names[] = {"kill", "stop", "nap", "delay"};
static const char *const step_names[] = {"init", "shrink", "grow"};

static int target_of(const struct trial *trial, enum step step)
{
    if (trial->work[step] != 0)
        return (int)(trial->work[step] % work_kinds());
    return work_kinds() + (step == STEP_INIT ? 0 : step == STEP_GROW ? 2 : 1);
}

static const char *target_name(int target)
{
    return target < work_kinds() ? work_name(target) : step_names[target - work_kinds()];
}

static void plan_fault(struct trial *trial, struct fault *fault, uint64_t *random)
{
    static const enum fault_kind kinds[] = {FAULT_KILL, FAULT_KILL, FAULT_KILL,
                                            FAULT_STOP, FAULT_NAP,  FAULT_DELAY};
    fault->kind = kinds[random_between(random, 0, 5)];
    fault->step = (enum step)random_between(random, 0, STEP_COUNT - 1);
    /* A second fault mostly strikes during the recovery from the first. */
    if (fault > trial->faults && random_between(random, 0, 2) != 0)
        fault->step = trial->faults[0].step <= STEP_SHRINK ? STEP_SHRINK : STEP_LAST_SHRINK;
    do {
        fault->process = (int)random_between(random, 0, trial->size - (fault->step < STEP_GROW));
    } while (fault > trial->faults && fault->process == trial->faults[0].process);
    fault->moment = (random_real(random) + 1) / 2;
    fault->length =
        fault->kind == FAULT_NAP ? 1 + random_real(random) / 20 : 0.011 + random_real(random) / 100;
    /* Before it has joined, a rank that dies cannot be told from one that is late. */
    trial->hasty |=
        fault->kind == FAULT_STOP || fault->kind == FAULT_NAP ||
        (fault->kind == FAULT_KILL && (fault->step == STEP_INIT || fault->step == STEP_GROW));
}

static void plan(struct trial *trial, uint64_t seed, double hasty_timeout)
{
    uint64_t random = seed;
    memset(trial, 0, sizeof *trial);
    trial->seed = seed;
    trial->size = (int)random_between(&random, 2, MAX_FIRST_RANKS - 1);
    const enum step stints[] = {STEP_FIRST_WORK, STEP_SECOND_WORK, STEP_THIRD_WORK};
    for (size_t i = 0; i < sizeof stints / sizeof *stints; i++) {
        uint64_t *work = &trial->work[stints[i]];
        work[0] = random_bits(&random) | UINT64_C(1) << 63;
        work[1] = work[2] = random_bits(&random) | UINT64_C(1) << 63;
    }
    trial->fault_count = trial->size > 2 ? (int)random_between(&random, 1, MAX_FAULTS) : 1;
    for (int i = 0; i < trial->fault_count; i++)
        plan_fault(trial, &trial->faults[i], &random);
    trial->timeout = trial->hasty ? hasty_timeout : PATIENT_TIMEOUT;
    for (int i = 0; i < trial->fault_count; i++)
        trial->faults[i].length *= trial->faults[i].kind == FAULT_NAP ? trial->timeout : 1;
    CHECK_OK(sley_unique_id_create(&trial->first_id));
    CHECK_OK(sley_unique_id_create(&trial->grow_id));
}

struct process {
    pid_t pid; /* 0 once it has ended */
    const struct fault *fault;
    double stopped; /* when, or 0 */
    int shrinks;    /* the trial's, at that time */
};

static void describe(const struct trial *trial, const char *what)
{
    fprintf(stderr, "seed %" PRIu64 " %s. It has %d ranks, a timeout of %g s, and:\n", trial->seed,
            what, trial->size, trial->timeout);
    for (const struct fault *f = trial->faults; f < trial->faults + trial->fault_count; f++)
        fprintf(stderr, "  a %s of process %d in step %d, %s%s\n", kind_names[f->kind], f->process,
                f->step, target_name(target_of(trial, f->step)), f->armed ? "" : " (not reached)");
}

static _Noreturn void fail_trial(const struct trial *trial, const char *what)
{
    describe(trial, what);
    for (int p = 0; p <= trial->size; p++)
        fprintf(stderr, "  process %d at step %d\n", p, atomic_load(&trial->steps[p]));
    _exit(1); /* which kills the ranks */
}

static void reap(const struct trial *trial, struct process *process)
{
    int status = 0;
    if (process->pid == 0 || waitpid(process->pid, &status, WNOHANG | WUNTRACED) == 0)
        return;
    if (WIFSTOPPED(status)) {
        process->stopped = now_seconds();
        process->shrinks = atomic_load(&trial->shrinks);
        return;
    }
    bool killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL && process->fault &&
                  process->fault->kind == FAULT_KILL;
    if (status != 0 && !killed) {
        char what[64];
        snprintf(what, sizeof what, "has a rank that ended with wait status %#x", (unsigned)status);
        fail_trial(trial, what);
    }
    *process = (struct process){0};
}

static bool is_due(const struct trial *trial, const struct process *process, int running)
{
    CHECK(process->fault); /* nothing else stops a rank */
    if (process->fault->kind != FAULT_STOP)
        return now_seconds() - process->stopped >= process->fault->length;
    return running == 0 || (atomic_load(&trial->shrinks) > process->shrinks &&
                            now_seconds() - process->stopped > trial->timeout);
}

/* Returns whether any process is left. */
static bool attend(struct trial *trial, struct process *processes)
{
    int old = 0;
    int running = 0;
    for (int p = 0; p <= trial->size; p++) {
        reap(trial, &processes[p]);
        bool idle = p == trial->size && atomic_load(&trial->grown_size) == 0;
        old += processes[p].pid != 0 && p < trial->size;
        running += processes[p].pid != 0 && processes[p].stopped == 0 && !idle;
    }
    for (int p = 0; p <= trial->size; p++) {
        if (processes[p].stopped != 0 && is_due(trial, &processes[p], running)) {
            processes[p].stopped = 0;
            kill(processes[p].pid, SIGCONT);
        }
    }
    if (old == 0)
        atomic_compare_exchange_strong(&trial->grown_size, &(int){0}, -1);
    return old > 0 || processes[trial->size].pid != 0;
}

static int steps_taken(const struct trial *trial)
{
    int steps = 0;
    for (int p = 0; p <= trial->size; p++)
        steps += atomic_load(&trial->steps[p]);
    return steps;
}

static void run_trial(struct trial *trial)
{
    struct process processes[MAX_PROCESSES] = {{0}};
    for (int i = 0; i < trial->fault_count; i++)
        processes[trial->faults[i].process].fault = &trial->faults[i];
    for (int p = 0; p <= trial->size; p++) {
        processes[p].pid = fork();
        CHECK(processes[p].pid >= 0);
        if (processes[p].pid == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            be_rank(trial, p);
            exit(0); /* with the leak check, where that is built in */
        }
    }
    /* A patient trial has no fault that needs its timeout. */
    double limit = trial->hasty ? 40 + 30 * trial->timeout : trial->timeout * 0.9;
    double moved = now_seconds();
    for (int seen = 0; attend(trial, processes);) {
        int steps = steps_taken(trial);
        moved = steps != seen ? now_seconds() : moved;
        seen = steps;
        if (now_seconds() - moved > limit)
            fail_trial(trial, "hangs");
        sleep_seconds(0.003);
    }
    if (waitpid(-1, NULL, WNOHANG) != -1 || errno != ECHILD)
        fail_trial(trial, "has left a process behind");
}

static void count(struct tally *tally, const struct trial *trial)
{
    tally->trials++;
    for (const struct fault *f = trial->faults; f < trial->faults + trial->fault_count; f++) {
        tally->faults += f->armed;
        tally->missed += f->missed;
        tally->of_kind[f->kind] += f->armed;
        tally->at_target[target_of(trial, f->step)] += f->armed;
    }
}

static void be_worker(struct tally *tally, int faults)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    struct trial *trial = shared_zeroes(sizeof *trial);
    while (tally->faults < faults) {
        uint64_t seed = tally->next_seed++;
        for (int retry = 0;; retry++, tally->retries++) {
            plan(trial, seed, HASTY_TIMEOUT * (1 << 2 * retry));
            run_trial(trial);
            if (!trial->blamed_wrong)
                break;
            if (retry == RETRIES)
                fail_trial(trial, "goes wrong however long the timeout");
            describe(trial, "is run again");
        }
        count(tally, trial);
    }
}

static void report(const struct tally *tally)
{
    printf("%d faults in %d trials; %d struck only as their call ended\n", tally->faults,
           tally->trials, tally->missed);
    printf("%d trials were run again with a longer timeout\n", tally->retries);
    for (int kind = 0; kind < FAULT_KINDS; kind++)
        printf("%6d  %s\n", tally->of_kind[kind], kind_names[kind]);
    for (int target = 0; target < work_kinds() + 3; target++)
        printf("%6d  in %s\n", tally->at_target[target], target_name(target));
}

int main(int argc, char **argv)
{
    int faults = argc > 1 ? atoi(argv[1]) : 0;
    int workers = argc > 3 ? atoi(argv[3]) : 4;
    if (faults < 1 || workers < 1 || argc > 4) {
        fprintf(stderr, "usage: test_chaos FAULTS [FIRST_SEED [AT_ONCE]]\n");
        return 2;
    }
    setenv("SLEY_LOG", "off", 0);
    struct tally *tally = shared_zeroes(sizeof *tally);
    tally->next_seed = argc > 2 ? strtoull(argv[2], NULL, 10) : 1;
    for (int i = 0; i < workers; i++) {
        pid_t pid = fork();
        CHECK(pid >= 0);
        if (pid == 0) {
            be_worker(tally, faults);
            _exit(0);
        }
    }
    for (int status = 0; wait(&status) > 0;) {
        if (status != 0)
            return 1;
    }
    report(tally);
    return 0;
}
