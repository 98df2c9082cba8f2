#include "support/ranks.h"

#include "support/hosts.h"

#include <errno.h>
#include <linux/capability.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

void check_failed(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: failed: %s\n  last error: %s\n", file, line, condition,
            sley_last_error());
    _exit(1);
}

bool error_has(const char *text)
{
    return strstr(sley_last_error(), text) != NULL;
}

bool error_blames(int count, ...)
{
    int ranks[SLEY_MAX_RANKS];
    bool same = sley_last_error_ranks(ranks, SLEY_MAX_RANKS) == count;
    va_list expected;
    va_start(expected, count);
    for (int i = 0; same && i < count; i++)
        same = ranks[i] == va_arg(expected, int);
    va_end(expected);
    return same;
}

struct line {
    int size;
    atomic_int arrivals;
};

static _Thread_local struct line *own_line;

static struct line *line_create(int size)
{
    struct line *line = shared_zeroes(sizeof *line);
    line->size = size;
    return line;
}

void line_up(void)
{
    int everyone = (atomic_fetch_add(&own_line->arrivals, 1) / own_line->size + 1) * own_line->size;
    AWAIT(atomic_load(&own_line->arrivals) >= everyone);
}

struct job {
    int size;
    const sley_comm_options *options;
    rank_fn *fn;
    void *arg;
    sley_unique_id id;
};

struct rank_thread {
    pthread_t thread;
    const struct job *job;
    struct line *line;
    sley_comm *comm;
};

static void *thread_main(void *arg)
{
    struct rank_thread *self = arg;
    own_line = self->line;
    self->job->fn(self->comm, self->job->arg);
    sley_comm_destroy(self->comm);
    return NULL;
}

void run_threads(int size, const sley_comm_options *options, rank_fn *fn, void *arg)
{
    struct job job = {.fn = fn, .arg = arg};
    sley_comm *comms[SLEY_MAX_RANKS];
    struct rank_thread ranks[SLEY_MAX_RANKS];
    struct line *line = line_create(size);
    CHECK_OK(sley_comm_init_all(comms, size, options));
    for (int r = 0; r < size; r++) {
        ranks[r] = (struct rank_thread){.job = &job, .line = line, .comm = comms[r]};
        CHECK(pthread_create(&ranks[r].thread, NULL, thread_main, &ranks[r]) == 0);
    }
    for (int r = 0; r < size; r++)
        pthread_join(ranks[r].thread, NULL);
    munmap(line, sizeof *line);
}

static void process_main(int rank, void *arg)
{
    const struct job *job = arg;
    sley_comm *comm = NULL;
    CHECK_OK(sley_comm_init(&comm, &job->id, rank, job->size, job->options));
    job->fn(comm, job->arg);
    sley_comm_destroy(comm);
}

void run_processes(int size, const sley_comm_options *options, rank_fn *fn, void *arg)
{
    struct job job = {.size = size, .options = options, .fn = fn, .arg = arg};
    CHECK_OK(sley_unique_id_create(&job.id));
    fork_ranks(size, process_main, &job);
}

enum child_state {
    RUNNING,
    STOPPED,
    ENDED
};

/* Wait until no child runs, or one has failed. Returns whether all went well. */
static bool watch_children(int size, const pid_t *pids, enum child_state *states)
{
    for (int running = size; running > 0;) {
        int status = 0;
        pid_t pid = waitpid(-1, &status, WUNTRACED | WCONTINUED);
        CHECK(pid > 0);
        int r = 0;
        while (r < size && pids[r] != pid)
            r++;
        if (r == size)
            continue;
        running -= states[r] == RUNNING;
        states[r] = WIFCONTINUED(status) ? RUNNING : WIFSTOPPED(status) ? STOPPED : ENDED;
        running += states[r] == RUNNING;
        if (states[r] == ENDED && status != 0 &&
            !(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL)) {
            fprintf(stderr, "rank %d ended with wait status %#x\n", r, (unsigned)status);
            return false;
        }
    }
    return true;
}

void fork_ranks(int size, process_fn *fn, void *arg)
{
    pid_t pids[SLEY_MAX_RANKS];
    enum child_state states[SLEY_MAX_RANKS] = {RUNNING};
    struct line *line = line_create(size);
    fflush(NULL);
    for (int r = 0; r < size; r++) {
        pids[r] = fork();
        CHECK(pids[r] >= 0);
        if (pids[r] == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            /* cmocka's handlers would carry on with the next test in this child. */
            static const int crashes[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGSYS};
            for (size_t i = 0; i < sizeof crashes / sizeof *crashes; i++)
                signal(crashes[i], SIG_DFL);
            move_to_host_of(r);
            own_line = line;
            fn(r, arg);
            _exit(0);
        }
    }
    bool passed = watch_children(size, pids, states);
    for (int r = 0; r < size; r++) {
        if (states[r] != ENDED) {
            kill(pids[r], SIGKILL);
            waitpid(pids[r], NULL, 0);
        }
    }
    munmap(line, sizeof *line);
    assert_true(passed);
}

void *shared_zeroes(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

void drop_privileges(bool readable)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    CHECK(syscall(SYS_capset, &header, (struct __user_cap_data_struct[2]){{0}}) == 0);
    CHECK(prctl(PR_SET_DUMPABLE, readable) == 0);
}

double now_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void sleep_seconds(double seconds)
{
    struct timespec left = {.tv_sec = (time_t)seconds};
    left.tv_nsec = (long)((seconds - (double)left.tv_sec) * 1e9);
    while (nanosleep(&left, &left) != 0 && errno == EINTR) {
    }
}
