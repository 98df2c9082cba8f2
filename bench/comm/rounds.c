#include "rounds.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define ROUNDS 9

void require(sley_status st)
{
    if (st != SLEY_OK) {
        fprintf(stderr, "%s\n", sley_last_error());
        _exit(1);
    }
}

static bool run_round(const struct benchmark *benchmark, struct round *round)
{
    memset(round->began, 0, sizeof round->began);
    memset(round->ended, 0, sizeof round->ended);
    require(sley_unique_id_create(&round->ids[0]));
    require(sley_unique_id_create(&round->ids[1]));
    for (int process = 0; process < round->ranks + benchmark->spares; process++) {
        if (fork() == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            benchmark->be_process(round, process);
            _exit(0);
        }
    }
    for (int status = 0; wait(&status) > 0;) {
        if (status != 0 && !(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL))
            return false;
    }
    return true;
}

static double length_of(const struct round *round, int step)
{
    double first = 0;
    double last = 0;
    for (int process = 0; process <= round->ranks; process++) {
        double began = round->began[step][process];
        if (began != 0 && (first == 0 || began < first))
            first = began;
        if (round->ended[step][process] > last)
            last = round->ended[step][process];
    }
    return last - first;
}

int run_benchmark(const struct benchmark *benchmark, int argc, char **argv)
{
    int ranks = argc > 1 ? atoi(argv[1]) : 8;
    struct round *round =
        mmap(NULL, sizeof *round, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (ranks < benchmark->least_ranks || ranks > SLEY_MAX_RANKS || round == MAP_FAILED) {
        fprintf(stderr, "usage: %s [RANKS]\n", benchmark->program);
        return 2;
    }
    round->ranks = ranks;
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&round->gate, &shared, ranks);

    double times[MAX_STEPS][ROUNDS];
    for (round->number = 0; round->number < ROUNDS; round->number++) {
        if (!run_round(benchmark, round))
            return 1;
        for (int step = 0; step < MAX_STEPS; step++)
            times[step][round->number] = length_of(round, step);
    }
    printf("%d ranks, %d rounds   median ms  worst ms\n", ranks, ROUNDS);
    for (int step = 0; step < MAX_STEPS && benchmark->steps[step]; step++) {
        double median = median_of(times[step], ROUNDS);
        printf("%-19s %9.2f %9.2f\n", benchmark->steps[step], median, times[step][ROUNDS - 1]);
    }
    return 0;
}
