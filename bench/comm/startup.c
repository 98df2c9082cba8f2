/* How long communicators take to make: bench_startup [RANKS] */
#include "rounds.h"

#define SPLITS 100

enum step {
    INIT,
    FIRST_ALLREDUCE,
    SPLIT,
    SHARING_SPLIT,
    STEPS
};

static void split_often(sley_comm *comm, sley_switch share)
{
    for (int i = 0; i < SPLITS; i++) {
        sley_comm *child = NULL;
        sley_comm_options options = {.size = sizeof options, .share = share};
        require(sley_comm_split(&child, comm, sley_comm_rank(comm) % 2, 0, &options));
        sley_comm_destroy(child);
    }
}

static void be_rank(struct round *round, int rank)
{
    sley_comm *comm = NULL;
    float value = 1;
    for (enum step step = INIT; step < STEPS; step++) {
        pthread_barrier_wait(&round->gate);
        round->began[step][rank] = now_ms();
        if (step == INIT)
            require(sley_comm_init(&comm, &round->ids[0], rank, round->ranks, NULL));
        else if (step == FIRST_ALLREDUCE)
            require(sley_allreduce(comm, &value, &value, 1, SLEY_F32, SLEY_SUM, NULL));
        else
            split_often(comm, step == SHARING_SPLIT ? SLEY_ON : SLEY_OFF);
        round->ended[step][rank] = now_ms();
    }
    sley_comm_destroy(comm);
}

int main(int argc, char **argv)
{
    static const struct benchmark benchmark = {
        .program = "bench_startup",
        .least_ranks = 1,
        .steps = {"init", "first allreduce", "100 splits", "100 sharing splits"},
        .be_process = be_rank};
    return run_benchmark(&benchmark, argc, argv);
}
