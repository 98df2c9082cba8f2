/* How long it takes to lose a rank and go on: bench_recovery [RANKS]
 *
 * Rank 0 is killed while the others wait for it in an allreduce. They have waited long enough to be
 * polling at their slowest, and the moment moves from round to round. */
#include "rounds.h"

#include <signal.h>
#include <unistd.h>

#define WAITED_US 150000
#define STAGGER_US 3600

enum step {
    DEATH_TO_ERROR,
    SHRINK,
    FIRST_ALLREDUCE,
    GROW
};

static sley_status sum(sley_comm *comm)
{
    float value = 1;
    return sley_allreduce(comm, &value, &value, 1, SLEY_F32, SLEY_SUM, NULL);
}

static sley_comm *lose_rank_0(struct round *round, int rank)
{
    sley_comm *comm = NULL;
    require(sley_comm_init(&comm, &round->ids[0], rank, round->ranks, NULL));
    require(sum(comm));
    if (rank == 0) {
        usleep(WAITED_US + round->number * STAGGER_US);
        round->began[DEATH_TO_ERROR][rank] = now_ms();
        raise(SIGKILL);
    }
    if (sum(comm) != SLEY_EPEER)
        require(sley_fail(SLEY_EINVAL, "the death went unreported"));
    round->ended[DEATH_TO_ERROR][rank] = now_ms();
    return comm;
}

/* The spare process takes the dead one's place at the gate, and then in the job. */
static void be_process(struct round *round, int process)
{
    bool spare = process == round->ranks;
    sley_comm *comms[3] = {spare ? NULL : lose_rank_0(round, process)};
    for (enum step step = SHRINK; step <= GROW; step++) {
        pthread_barrier_wait(&round->gate);
        round->began[step][process] = now_ms();
        if (step == GROW)
            require(sley_comm_grow(&comms[2], comms[1], &round->ids[1], spare ? 0 : process,
                                   round->ranks, NULL));
        else if (!spare)
            require(step == SHRINK ? sley_comm_shrink(&comms[1], comms[0], NULL, NULL)
                                   : sum(comms[1]));
        round->ended[step][process] = now_ms();
    }
    pthread_barrier_wait(&round->gate);
    for (int i = 0; i < 3; i++)
        sley_comm_destroy(comms[i]);
}

int main(int argc, char **argv)
{
    static const struct benchmark benchmark = {
        .program = "bench_recovery",
        .least_ranks = 2,
        .spares = 1,
        .steps = {"death to error", "shrink", "first allreduce", "grow"},
        .be_process = be_process};
    return run_benchmark(&benchmark, argc, argv);
}
