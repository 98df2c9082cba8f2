/* Rank 0 reaches into rank 1's window. onesided.c makes the tasks, and a library supplies these. */
#ifndef BENCH_ONESIDED_H
#define BENCH_ONESIDED_H

#include "worker.h"

/* Transfers move floats in rows, which in the window lie `pitch` floats apart. */
struct transfer {
    struct task task;
    int rows, cols, pitch;
    float *local;
    float *own;    /* this rank's copy of the window, which starts zeroed */
    void *library; /* its handles, from worker_alloc() */
    int64_t trips;
};

/* Both ranks call these. */
void window_open(struct transfer *transfer);
void window_close(struct transfer *transfer);
void window_sync(const struct transfer *transfer); /* all see what any has stored or sent */

/* Rank 0 calls these. A get returns with its data, and the others when theirs has landed. */
void window_get(const struct transfer *transfer);
void window_put(const struct transfer *transfer);
void window_add(const struct transfer *transfer);

/* Set the 64-bit word at the start of `peer`'s copy; wait until our own has that value. */
void window_signal(const struct transfer *transfer, int peer, int64_t value);
void window_await(const struct transfer *transfer, int peer, int64_t value);

#endif
