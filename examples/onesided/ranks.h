/* What the examples share: starting ranks, and inputs whose products are exact in fp32. */
#ifndef EXAMPLE_RANKS_H
#define EXAMPLE_RANKS_H

#include "../check.h"

#include <pthread.h>
#include <stdlib.h>

#define THREAD_RANKS 2

/* Each example defines this. */
static void *rank_main(void *comm);

static inline float *new_floats(size_t count)
{
    float *floats = calloc(count, sizeof *floats);
    if (!floats)
        fail("out of memory");
    return floats;
}

/* Element `index` of `rank`'s x or weights: a small whole number. */
static inline float input(int rank, int64_t index)
{
    return (float)((index * 7 + index / 61 + rank * 3) % 9 - 4);
}

static inline void fill(float *floats, int64_t count, int rank)
{
    for (int64_t i = 0; i < count; i++)
        floats[i] = input(rank, i);
}

/* Element (row, col) of x_rank's [m,k] matrix times w_rank's [k,n] one. */
static inline float product(int x_rank, int w_rank, int64_t k, int64_t n, int64_t row, int64_t col)
{
    float sum = 0;
    for (int64_t i = 0; i < k; i++)
        sum += input(x_rank, row * k + i) * input(w_rank, i * n + col);
    return sum;
}

/* y = x . weights by the tuned kernels, through a plan whose collective is SLEY_GMM_LOCAL. */
static inline void multiply(sley_gmm_plan *plan, sley_tensor y, sley_tensor x)
{
    sley_gmm_args args = {.size = sizeof args, .y = &y, .y_count = 1, .x = &x, .x_count = 1};
    check(sley_gmm_run(plan, &args, NULL));
}

/* Be one of a launcher's ranks, or else make the ranks as threads. */
static inline int run_ranks(void)
{
    sley_comm *comms[THREAD_RANKS];
    check(sley_comm_init_env(&comms[0], NULL));
    if (sley_comm_size(comms[0]) > 1) {
        rank_main(comms[0]);
        sley_comm_destroy(comms[0]);
        return EXIT_SUCCESS;
    }
    sley_comm_destroy(comms[0]);
    check(sley_comm_init_all(comms, THREAD_RANKS, NULL));
    pthread_t threads[THREAD_RANKS];
    for (int r = 0; r < THREAD_RANKS; r++) {
        if (pthread_create(&threads[r], NULL, rank_main, comms[r]) != 0)
            fail("cannot start a thread");
    }
    for (int r = 0; r < THREAD_RANKS; r++) {
        pthread_join(threads[r], NULL);
        sley_comm_destroy(comms[r]);
    }
    return EXIT_SUCCESS;
}

#endif
