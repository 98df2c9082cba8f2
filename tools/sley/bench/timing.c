#include "bench/timing.h"

#include "util.h"

#include <stdlib.h>

#define MAX_ROUNDS 1000

static int compare_doubles(const void *left, const void *right)
{
    double a = *(const double *)left;
    double b = *(const double *)right;
    return (a > b) - (a < b);
}

static double median(double *values, int count)
{
    qsort(values, (size_t)count, sizeof *values, compare_doubles);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

static sley_status line_up(const struct timing *timing, sley_comm *comm, int form)
{
    /* First too, so that no rank prepares on a core that another needs to end its call. */
    sley_status st = sley_barrier(comm, SLEY_TIMEOUT_DEFAULT, NULL);
    if (st != SLEY_OK || !timing->prepare)
        return st;
    st = timing->prepare(timing->context, form);
    return st == SLEY_OK ? sley_barrier(comm, SLEY_TIMEOUT_DEFAULT, NULL) : st;
}

/* The first form differs from round to round, so that none always follows the same one. */
static sley_status time_round(double *seconds, const struct timing *timing, sley_comm *comm,
                              int round)
{
    sley_status st = SLEY_OK;
    for (int i = 0; i < timing->forms && st == SLEY_OK; i++) {
        int form = (round + i) % timing->forms;
        st = line_up(timing, comm, form);
        double start = now();
        if (st == SLEY_OK)
            st = timing->run(timing->context, form);
        seconds[form] = now() - start;
    }
    return st;
}

sley_status timing_measure(struct timing *timing, sley_comm *comm)
{
    double samples[TIMING_MAX_FORMS][MAX_ROUNDS];
    double seconds[TIMING_MAX_FORMS + 1]; /* each form's, then the total so far */
    sley_status st = time_round(seconds, timing, comm, 0);
    double start = now();
    int rounds = 0;
    for (bool more = true; more && st == SLEY_OK; rounds++) {
        st = time_round(seconds, timing, comm, rounds);
        /* Ranks stop by the same clock reading, and so in the same round. */
        seconds[timing->forms] = now() - start;
        if (st == SLEY_OK)
            st = sley_allreduce(comm, seconds, seconds, (size_t)timing->forms + 1, SLEY_F64,
                                SLEY_MAX, NULL);
        for (int form = 0; form < timing->forms; form++)
            samples[form][rounds] = seconds[form];
        more = rounds + 1 < MAX_ROUNDS &&
               (rounds + 1 < timing->min_rounds || seconds[timing->forms] < timing->seconds);
    }
    if (st != SLEY_OK)
        return st;
    timing->rounds = rounds;
    for (int form = 0; form < timing->forms; form++) {
        double ratios[MAX_ROUNDS];
        for (int round = 0; round < rounds; round++)
            ratios[round] = samples[form][round] / samples[0][round];
        timing->over_first[form] = median(ratios, rounds);
    }
    for (int form = 0; form < timing->forms; form++)
        timing->median_ms[form] = median(samples[form], rounds) * 1e3;
    return SLEY_OK;
}
