#include "launch/launch.h"

#include "cli.h"
#include "launch/family.h"
#include "util.h"

#include <errno.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define SETTLE_SECONDS 1.0 /* for the other ranks to print their own errors */
#define ECHO_SECONDS 0.25  /* a signal repeated this soon was sent to us and then to our group */
#define KILL_SECONDS 10.0  /* after which a process that SIGKILL cannot end is left behind */
#define POLL_NANOSECONDS 50000000
#define MAX_REPORTS 8

enum phase {
    RUNNING,
    SETTLING, /* a rank has failed */
    ENDING,   /* the ranks have been asked to end */
    KILLING,
    ABANDONED
};

/* What a rank whose body failed leaves in shared memory. */
struct last_words {
    char text[4096];
};

struct job {
    const struct launch *launch;
    struct family family;
    pid_t pids[SLEY_MAX_RANKS]; /* 0 unless alive */
    struct last_words *why;     /* for each rank */
    sigset_t watched, callers_mask;
    enum phase phase;
    double deadline; /* of the phase */
    int alive;
    int failures;
    int exit_status;
    int interruption; /* the signal that ended the job, or 0 */
    double interrupted_at;
};

static void enter(struct job *job, enum phase phase, double seconds)
{
    job->phase = phase;
    job->deadline = now() + seconds;
}

static void ask_to_end(struct job *job, int signal)
{
    family_signal(&job->family, signal, job->interruption ? REACH_GROUP : REACH_ALL);
    family_signal(&job->family, SIGCONT, REACH_ALL); /* a stopped process acts on nothing else */
    enter(job, ENDING, (double)job->launch->grace_seconds);
}

static void kill_all(const struct job *job)
{
    family_signal(&job->family, SIGKILL, REACH_ALL);
    for (int r = 0; r < job->launch->ranks; r++) {
        if (job->pids[r])
            kill(job->pids[r], SIGKILL);
    }
}

static const char *signal_name(int signal)
{
    static const char *const names[NSIG] = {
        [SIGABRT] = "SIGABRT: aborted",
        [SIGBUS] = "SIGBUS: bus error, as when a mapped file shrinks",
        [SIGFPE] = "SIGFPE: arithmetic error",
        [SIGHUP] = "SIGHUP",
        [SIGILL] = "SIGILL: illegal instruction",
        [SIGINT] = "SIGINT",
        [SIGKILL] = "SIGKILL: sent by a user, or by the kernel for lack of memory",
        [SIGPIPE] = "SIGPIPE: nothing reads its output",
        [SIGSEGV] = "SIGSEGV: segmentation fault",
        [SIGTERM] = "SIGTERM",
    };
    return names[signal] ? names[signal] : strsignal(signal);
}

static void report(const struct job *job, int r, int status)
{
    bool first = job->failures == 1;
    int rank = job->launch->first_rank + r;
    if (*job->why[r].text) { /* Later ones repeat the first, or follow from it. */
        if (first)
            cli_say("rank %d: %s", rank, job->why[r].text);
        return;
    }
    if (job->failures > MAX_REPORTS && !job->launch->keep_going)
        return;
    char how[128] = "";
    if (WIFEXITED(status))
        append(how, sizeof how, "exited with status %d", WEXITSTATUS(status));
    else
        append(how, sizeof how, "was killed by signal %d (%s%s)", WTERMSIG(status),
               signal_name(WTERMSIG(status)), WCOREDUMP(status) ? ", core dumped" : "");
    bool ends_others = first && job->alive > 0 && !job->launch->keep_going;
    cli_say("%srank %d (pid %d) %s%s", first ? "" : "later, ", rank, (int)job->pids[r], how,
            ends_others ? "; ending the others" : "");
}

static void note_end(struct job *job, int r, int status)
{
    job->alive--;
    if (status != 0 && job->phase <= SETTLING) {
        if (job->failures++ == 0)
            job->exit_status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
        report(job, r, status);
    }
    job->pids[r] = 0;
    if (job->failures && job->phase == RUNNING && (!job->launch->keep_going || job->alive == 0))
        enter(job, SETTLING, SETTLE_SECONDS);
}

/* Collect `which` child, or any for -1, if it has ended. */
static bool reap(struct job *job, pid_t which)
{
    int status = 0;
    pid_t pid = waitpid(which, &status, WNOHANG);
    if (pid <= 0)
        return false;
    if (pid == job->family.keeper)
        job->family.keeper = 0;
    for (int r = 0; r < job->launch->ranks; r++) {
        if (job->pids[r] == pid)
            note_end(job, r, status);
    }
    return true;
}

static void interrupt(struct job *job, int signal)
{
    if (!job->interruption) {
        job->interruption = signal;
        job->interrupted_at = now();
        if (job->phase < ENDING)
            ask_to_end(job, signal);
    } else if (signal == SIGINT && job->phase == ENDING &&
               now() - job->interrupted_at > ECHO_SECONDS) {
        job->deadline = 0;
    }
}

/* Take the default action of a signal that is blocked. */
static void act_on(int signal)
{
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, signal);
    raise(signal);
    sigprocmask(SIG_UNBLOCK, &only, NULL);
    sigprocmask(SIG_BLOCK, &only, NULL);
}

static void handle(struct job *job, const siginfo_t *info)
{
    switch (info->si_signo) {
    case SIGCHLD:
        /* Of several deaths, the signal tells of the earliest; waitpid(-1) goes by age. */
        reap(job, info->si_pid);
        while (reap(job, -1)) {
        }
        break;
    case SIGTSTP:
        family_signal(&job->family, SIGTSTP, REACH_GROUP);
        act_on(SIGTSTP);
        family_signal(&job->family, SIGCONT, REACH_GROUP);
        break;
    case SIGUSR1:
    case SIGUSR2:
    case SIGWINCH:
        family_signal(&job->family, info->si_signo, REACH_GROUP);
        break;
    case SIGPIPE: /* Nobody reads our messages, but the ranks still need us. */
        break;
    default:
        interrupt(job, info->si_signo);
    }
}

static void pass_deadline(struct job *job)
{
    if (job->phase == SETTLING) {
        ask_to_end(job, SIGTERM);
    } else if (job->phase == ENDING) {
        cli_say("killing the processes that have not ended");
        enter(job, KILLING, KILL_SECONDS);
    } else {
        cli_say("some processes have outlived SIGKILL");
        enter(job, ABANDONED, 0);
    }
}

/* What a successful job leaves in the background is its own affair. */
static bool finished(const struct job *job)
{
    if (job->phase == ABANDONED)
        return true;
    return job->alive == 0 && (job->phase == RUNNING || !family_remains(&job->family));
}

static void supervise(struct job *job)
{
    const struct timespec poll = {.tv_nsec = POLL_NANOSECONDS};
    while (!finished(job)) {
        siginfo_t info;
        if (sigtimedwait(&job->watched, &info, job->phase == RUNNING ? NULL : &poll) > 0)
            handle(job, &info);
        if (now() >= job->deadline)
            pass_deadline(job);
        if (job->phase == KILLING)
            kill_all(job);
    }
    if (job->phase != RUNNING)
        kill_all(job); /* in case /proc did not show them all */
    while (reap(job, -1)) {
    }
}

static void watch_signals(struct job *job)
{
    static const int signals[] = {SIGCHLD, SIGINT,  SIGTERM, SIGHUP,  SIGQUIT,
                                  SIGTSTP, SIGUSR1, SIGUSR2, SIGPIPE, SIGWINCH};
    sigemptyset(&job->watched);
    for (size_t i = 0; i < COUNT(signals); i++) {
        struct sigaction action;
        sigaction(signals[i], NULL, &action);
        if (signals[i] == SIGHUP && action.sa_handler == SIG_IGN)
            continue; /* under nohup */
        /* Stops of children stay silent, or their SIGCHLD could hide which rank died first. */
        action = (struct sigaction){.sa_handler = SIG_DFL, .sa_flags = SA_NOCLDSTOP};
        sigaction(signals[i], &action, NULL);
        sigaddset(&job->watched, signals[i]);
    }
    sigprocmask(SIG_BLOCK, &job->watched, &job->callers_mask);
}

/* Returns the rank's number in each child, and -1 in the launcher. */
static int fork_ranks(struct job *job)
{
    for (int r = 0; r < job->launch->ranks; r++) {
        pid_t pid = family_fork(&job->family);
        if (pid == 0)
            return r;
        if (pid < 0) {
            cli_say("cannot start rank %d: %s", job->launch->first_rank + r, strerror(errno));
            job->exit_status = EXIT_FAILURE;
            ask_to_end(job, SIGTERM);
            break;
        }
        job->pids[r] = pid;
        job->alive++;
    }
    return -1;
}

static _Noreturn void be_rank(const struct job *job, bool binds, int rank,
                              int (*body)(int rank, void *context), void *context)
{
    if (binds && sley_bind(rank, (int)job->launch->ranks) != SLEY_OK)
        cli_say("warning: rank %d: %s", job->launch->first_rank + rank, sley_last_error());
    sigprocmask(SIG_SETMASK, &job->callers_mask, NULL);
    int status = body(rank, context);
    if (status == EXIT_SUCCESS && cli_flush() != SLEY_OK)
        status = EXIT_FAILURE;
    if (status != EXIT_SUCCESS)
        append(job->why[rank].text, sizeof job->why[rank].text, "%s", sley_last_error());
    _exit(status);
}

int launch_processes(const struct launch *launch, int (*body)(int rank, void *context),
                     void *context)
{
    /* Asking once here reads the topology for all the ranks. */
    bool binds = !launch->no_bind && launch->ranks > 1;
    if (binds && sley_cpu_share(NULL, 0, &(int){0}, 0, 1) != SLEY_OK) {
        cli_say("warning: the ranks are not bound: %s", sley_last_error());
        binds = false;
    }

    struct pool pool = {0};
    struct job job = {.launch = launch, .deadline = INFINITY};
    job.why = pool_alloc_shared(&pool, launch->ranks, sizeof *job.why);
    fflush(NULL);
    watch_signals(&job);
    job.exit_status = cli_exit_status(job.why ? family_found(&job.family) : SLEY_ENOMEM);
    if (job.why && job.exit_status == EXIT_SUCCESS) {
        int rank = fork_ranks(&job);
        if (rank >= 0)
            be_rank(&job, binds, rank, body, context);
        supervise(&job);
        family_dissolve(&job.family);
    }
    pool_release(&pool);
    if (job.interruption)
        act_on(job.interruption);
    sigprocmask(SIG_SETMASK, &job.callers_mask, NULL);
    /* The first process of a container cannot die of its own signal. */
    return job.interruption ? 128 + job.interruption : job.exit_status;
}
