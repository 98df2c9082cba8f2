/* Timing steps in the life of a communicator. Each round forks the processes anew, so that all is
 * timed cold. A step runs from when the first process begins it until the last has ended it. */
#ifndef BENCH_COMM_ROUNDS_H
#define BENCH_COMM_ROUNDS_H

#include "../clock.h"

#include <sley/sley.h>

#include <pthread.h>

#define MAX_STEPS 8

struct round {
    int number, ranks;
    sley_unique_id ids[2];
    pthread_barrier_t gate; /* for `ranks` processes */
    double began[MAX_STEPS][SLEY_MAX_RANKS + 1], ended[MAX_STEPS][SLEY_MAX_RANKS + 1];
};

struct benchmark {
    const char *program;
    int least_ranks;
    int spares;                                           /* 0 or 1: processes beyond the ranks */
    const char *steps[MAX_STEPS];                         /* their names */
    void (*be_process)(struct round *round, int process); /* it may end by SIGKILL */
};

void require(sley_status st);

/* The whole of main(), for the command line PROGRAM [RANKS]. */
int run_benchmark(const struct benchmark *benchmark, int argc, char **argv);

#endif
