/* What watching costs: the bookkeeping that every collective does, and the CPU time of a rank that
 * waits. SLEY_HOSTS=0,1 adds the network's progress thread and heartbeats to the second. */
#include "../clock.h"
#include "comm/call.h"

#include <sley/collective.h>

#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define CALLS 1000000
#define ROUNDS 21

/* The failure check, the stamp with its hash and time, and the look for waiting peers. */
static double bookkeeping_ns(sley_comm *comm)
{
    const struct sley_stamp stamp = {.kind = SLEY_CALL_ALLREDUCE, .dtype = SLEY_F32, .count = 2};
    double samples[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        int64_t start = sley_now_ns();
        struct sley_call call;
        for (int i = 0; i < CALLS && sley_call_begin(&call, comm, &stamp, false) == SLEY_OK; i++)
            sley_call_end(&call, SLEY_OK);
        samples[round] = (double)(sley_now_ns() - start) / CALLS;
    }
    return median_of(samples, ROUNDS);
}

static void *await_peer(void *comm)
{
    sley_barrier(comm, SLEY_TIMEOUT_NEVER, NULL);
    return NULL;
}

/* Of the whole process, from the wait's first second on. */
static double waiting_share(sley_comm **ranks)
{
    pthread_t waiter;
    if (pthread_create(&waiter, NULL, await_peer, ranks[0]) != 0)
        return -1;
    sleep(1);
    clock_t start = clock();
    sleep(3);
    double share = (double)(clock() - start) / CLOCKS_PER_SEC / 3;
    await_peer(ranks[1]);
    pthread_join(waiter, NULL);
    return share;
}

int main(void)
{
    sley_comm *alone = NULL;
    sley_comm *ranks[2] = {NULL};
    if (sley_comm_init_all(&alone, 1, NULL) != SLEY_OK ||
        sley_comm_init_all(ranks, 2, NULL) != SLEY_OK) {
        fprintf(stderr, "%s\n", sley_last_error());
        return 1;
    }
    printf("bookkeeping of a collective: %.1f ns\n", bookkeeping_ns(alone));
    printf("a waiting rank: %.2f%% of a core\n", 100 * waiting_share(ranks));
    sley_comm_destroy(alone);
    sley_comm_destroy(ranks[0]);
    sley_comm_destroy(ranks[1]);
    return 0;
}
