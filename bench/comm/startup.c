/* How long communicators take to make: bench_startup [RANKS]
 *
 * Each round forks the ranks anew, so that start-up is timed cold. A time runs from the moment at
 * which the ranks are let go until the last is done. */
#include <sley/sley.h>

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define ROUNDS 9
#define SPLITS 100

enum step {
    INIT,
    FIRST_ALLREDUCE,
    SPLIT,
    SHARING_SPLIT,
    STEPS
};

struct round {
    sley_unique_id id;
    pthread_barrier_t gate;
    double began[STEPS][SLEY_MAX_RANKS], ended[STEPS][SLEY_MAX_RANKS];
};

static double now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
}

static void require(sley_status st)
{
    if (st != SLEY_OK) {
        fprintf(stderr, "bench_startup: %s\n", sley_last_error());
        _exit(1);
    }
}

static void split_often(sley_comm *comm, sley_switch share)
{
    for (int i = 0; i < SPLITS; i++) {
        sley_comm *child = NULL;
        sley_comm_options options = {.size = sizeof options, .share = share};
        require(sley_comm_split(&child, comm, sley_comm_rank(comm) % 2, 0, &options));
        sley_comm_destroy(child);
    }
}

static void be_rank(struct round *round, int rank, int ranks)
{
    sley_comm *comm = NULL;
    float value = 1;
    for (enum step step = INIT; step < STEPS; step++) {
        pthread_barrier_wait(&round->gate);
        round->began[step][rank] = now_ms();
        if (step == INIT)
            require(sley_comm_init(&comm, &round->id, rank, ranks, NULL));
        else if (step == FIRST_ALLREDUCE)
            require(sley_allreduce(comm, &value, &value, 1, SLEY_F32, SLEY_SUM, NULL));
        else
            split_often(comm, step == SHARING_SPLIT ? SLEY_ON : SLEY_OFF);
        round->ended[step][rank] = now_ms();
    }
    sley_comm_destroy(comm);
}

static bool run_round(struct round *round, int ranks)
{
    require(sley_unique_id_create(&round->id));
    for (int rank = 0; rank < ranks; rank++) {
        if (fork() == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            be_rank(round, rank, ranks);
            _exit(0);
        }
    }
    int status = 0;
    for (int rank = 0; rank < ranks && status == 0; rank++)
        wait(&status);
    return status == 0;
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv)
{
    int ranks = argc > 1 ? atoi(argv[1]) : 8;
    struct round *round =
        mmap(NULL, sizeof *round, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (ranks < 1 || ranks > SLEY_MAX_RANKS || round == MAP_FAILED) {
        fprintf(stderr, "usage: bench_startup [RANKS]\n");
        return 2;
    }
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&round->gate, &shared, ranks);

    double times[STEPS][ROUNDS];
    for (int i = 0; i < ROUNDS; i++) {
        if (!run_round(round, ranks))
            return 1;
        for (int step = 0; step < STEPS; step++) {
            qsort(round->began[step], ranks, sizeof(double), by_value);
            qsort(round->ended[step], ranks, sizeof(double), by_value);
            times[step][i] = round->ended[step][ranks - 1] - round->began[step][0];
        }
    }
    static const char *const names[] = {"init", "first allreduce", "100 splits",
                                        "100 sharing splits"};
    printf("%d ranks, %d rounds   median ms  worst ms\n", ranks, ROUNDS);
    for (int step = 0; step < STEPS; step++) {
        qsort(times[step], ROUNDS, sizeof(double), by_value);
        printf("%-19s %9.2f %9.2f\n", names[step], times[step][ROUNDS / 2],
               times[step][ROUNDS - 1]);
    }
    return 0;
}
