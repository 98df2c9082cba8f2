/* A job that loses a rank, shrinks, takes a replacement, and still gets the right answer.
 *
 * The job adds up the squares below STEPS * BATCH, a batch at each step, shared among however many
 * ranks there are. The program is its own launcher: it starts four ranks, and starts again any that
 * is killed. Rank 0 obliges at step 10.
 *
 *     $ cc survive.c $(pkg-config --cflags --libs sley) -o survive && ./survive */
#include "../check.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define RANKS 4
#define STEPS 40
#define BATCH 1000
#define FATAL_STEP 10
#define GROW_EVERY 16 /* steps */

/* All that a replacement needs to know. Both members only grow. */
struct state {
    int64_t step, total;
};

/* A failed call leaves its output undefined, so the state changes only after success. */
static sley_status take_step(sley_comm *comm, struct state *state)
{
    int64_t sum = 0;
    for (int64_t i = sley_comm_rank(comm); i < BATCH; i += sley_comm_size(comm))
        sum += (state->step * BATCH + i) * (state->step * BATCH + i);
    sley_status st = sley_allreduce(comm, &sum, &sum, 1, SLEY_I64, SLEY_SUM, NULL);
    if (st == SLEY_OK)
        *state = (struct state){state->step + 1, state->total + sum};
    return st;
}

/* A call may fail on some ranks and succeed on others, so survivors can be a step apart. */
static sley_status catch_up(sley_comm *comm, struct state *state)
{
    struct state latest;
    sley_status st = sley_allreduce(comm, &latest, state, 2, SLEY_I64, SLEY_MAX, NULL);
    if (st == SLEY_OK)
        *state = latest;
    return st;
}

/* An evicted rank ends here, since the job has gone on without it. */
static void shrink(sley_comm **comm)
{
    if (sley_comm_rank(*comm) == 1)
        printf("%s\n", sley_last_error());
    sley_comm *survivors = NULL;
    check(sley_comm_shrink(&survivors, *comm, NULL, NULL));
    sley_comm_destroy(*comm);
    *comm = survivors;
}

/* Every rank gets the number that it began with. For the replacement, `*comm` is null. */
static sley_status grow(sley_comm **comm)
{
    sley_comm *whole = NULL;
    sley_status st = sley_comm_grow(&whole, *comm, NULL, SLEY_AS_AT_FIRST, SLEY_AS_AT_FIRST, NULL);
    if (st == SLEY_OK) {
        sley_comm_destroy(*comm);
        *comm = whole;
    }
    return st;
}

static void be_rank(bool replacement)
{
    sley_comm *comm = NULL;
    check(replacement ? grow(&comm) : sley_comm_init_env(&comm, NULL));
    struct state state = {0};
    sley_status st = catch_up(comm, &state);
    while (st != SLEY_OK || state.step < STEPS) {
        if (state.step == FATAL_STEP && sley_comm_first_rank_of(comm, sley_comm_rank(comm)) == 0)
            raise(SIGKILL);
        if (st != SLEY_OK) {
            shrink(&comm);
            st = catch_up(comm, &state);
        } else if (state.step % GROW_EVERY == 0 && sley_comm_size(comm) < RANKS &&
                   grow(&comm) == SLEY_OK) {
            st = catch_up(comm, &state);
        } else {
            st = take_step(comm, &state);
        }
    }
    int64_t n = (int64_t)STEPS * BATCH;
    bool right = state.total == (n - 1) * n * (2 * n - 1) / 6 && sley_comm_size(comm) == RANKS;
    printf("rank %d of %d%s: %" PRId64 ", which is %s\n", sley_comm_rank(comm),
           sley_comm_size(comm), replacement ? ", the replacement" : "", state.total,
           right ? "right" : "wrong");
    sley_comm_destroy(comm);
    exit(right ? EXIT_SUCCESS : EXIT_FAILURE);
}

static void set_number(const char *name, int number)
{
    char text[16];
    snprintf(text, sizeof text, "%d", number);
    setenv(name, text, 1);
}

static pid_t launch(int rank, bool replacement)
{
    set_number("SLEY_JOB_ID", getpid());
    set_number("WORLD_SIZE", RANKS);
    set_number("RANK", rank);
    pid_t pid = fork();
    if (pid < 0)
        check(sley_fail(SLEY_ESYSTEM, "cannot start rank %d", rank));
    if (pid == 0)
        be_rank(replacement);
    return pid;
}

int main(void)
{
    pid_t pids[RANKS];
    for (int rank = 0; rank < RANKS; rank++)
        pids[rank] = launch(rank, false);
    bool passed = true;
    int status = 0;
    for (pid_t pid; (pid = wait(&status)) > 0;) {
        bool killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
        passed = passed && (killed || status == 0);
        for (int rank = 0; killed && rank < RANKS; rank++) {
            if (pids[rank] == pid)
                pids[rank] = launch(rank, true);
        }
    }
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
