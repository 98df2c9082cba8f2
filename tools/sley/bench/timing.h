/* Timing calls that all ranks make together. */
#ifndef SLEY_TOOL_BENCH_TIMING_H
#define SLEY_TOOL_BENCH_TIMING_H

#include <sley/sley.h>

#define TIMING_MAX_FORMS 8

struct timing {
    sley_status (*run)(void *context, int form);
    void *context;
    int forms;      /* ways to do the job, which take turns so that noise hits them alike */
    double seconds; /* how long to go on */
    int min_rounds;
    sley_status (*prepare)(void *context, int form); /* untimed, before each run; may be null */
    /* The results. */
    int rounds;
    double median_ms[TIMING_MAX_FORMS];
    double over_first[TIMING_MAX_FORMS]; /* the median, over rounds, of its time over form 0's */
};

/* After one round to warm up, time rounds of every form. Each call starts at a barrier, and
 * counts as taking as long as its slowest rank. Collective. */
sley_status timing_measure(struct timing *timing, sley_comm *comm);

#endif
