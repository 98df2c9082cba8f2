/* Back-to-back barriers with random delays, and a check that nobody leaves one early. */
#ifndef TEST_COLLECTIVE_ROUNDS_H
#define TEST_COLLECTIVE_ROUNDS_H

#include "support/ranks.h"
#include "support/values.h"

#include <sched.h>
#include <stdatomic.h>

struct rounds {
    int count;
    bool among;                         /* use member lists, a new one in each round */
    atomic_int reached[SLEY_MAX_RANKS]; /* each rank's latest round */
};

/* The ranks of this round. Returns how many, or 0 if `rank` is not among them. */
static inline int draw_members(int *members, const struct rounds *rounds, int round, int rank,
                               int size)
{
    uint64_t random = (uint64_t)round;
    int count = 0;
    bool listed = false;
    for (int r = size - 1; r >= 0; r--) {
        if (rounds->among && random_bits(&random) % 4 == 0)
            continue;
        members[count++] = r;
        listed = listed || r == rank;
    }
    return listed ? count : 0;
}

static inline void run_rounds(sley_comm *comm, void *arg)
{
    struct rounds *rounds = arg;
    int rank = sley_comm_rank(comm);
    uint64_t random = (uint64_t)rank;
    for (int round = 1; round <= rounds->count; round++) {
        int members[SLEY_MAX_RANKS];
        int count = draw_members(members, rounds, round, rank, sley_comm_size(comm));
        if (count == 0)
            continue;
        uint64_t delay = random_bits(&random) % 4096;
        if (delay == 0)
            sleep_seconds(0.003); /* long enough for the others to fall asleep */
        else if (delay < 256)
            sched_yield();
        atomic_store_explicit(&rounds->reached[rank], round, memory_order_relaxed);
        CHECK_OK(rounds->among
                     ? sley_barrier_among(comm, members, count, SLEY_TIMEOUT_DEFAULT, NULL)
                     : sley_barrier(comm, SLEY_TIMEOUT_DEFAULT, NULL));
        for (int i = 0; i < count; i++)
            CHECK(atomic_load_explicit(&rounds->reached[members[i]], memory_order_relaxed) >=
                  round);
    }
}

static inline struct rounds *plan_rounds(int count, bool among)
{
    struct rounds *rounds = shared_zeroes(sizeof *rounds);
    rounds->count = count;
    rounds->among = among;
    return rounds;
}

#endif
