/* A killed rank, a frozen or dead host, or a cut link ends every kind of wait, and is named.
 *
 * The last rank, or its host, is the victim. The others make all the waits at once, each on a
 * thread and a communicator of its own, with no deadline to help them. */
#include "base/util.h"
#include "fused/layer.h"
#include "support/hosts.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    RANKS = 4,
    VICTIM = RANKS - 1,
    LARGE = 1 << 20
};

static enum fault {
    KILLED_RANK,
    FROZEN_HOST,
    DEAD_HOST,
    CUT_LINK
} fault;

static struct board {
    atomic_int waiting, struck;
} * board;

struct waiter {
    pthread_t thread;
    const struct kind *kind;
    sley_comm *comm;
    sley_window *window;
    struct layer *layer;
    int peer; /* on the far side of the fault */
    char *dst, *src;
};

static sley_status allreduce_small(struct waiter *w)
{
    return sley_allreduce(w->comm, w->dst, w->src, 2, SLEY_F32, SLEY_SUM, NULL);
}

static sley_status allreduce_large(struct waiter *w)
{
    return sley_allreduce(w->comm, w->dst, w->src, LARGE / 4, SLEY_F32, SLEY_SUM, NULL);
}

static sley_status broadcast(struct waiter *w)
{
    return sley_broadcast(w->comm, w->dst, w->src, 100, SLEY_U8, VICTIM, NULL);
}

static sley_status allgather(struct waiter *w)
{
    return sley_allgather(w->comm, w->dst, w->src, 1000, SLEY_U8, NULL);
}

static sley_status reduce_scatter(struct waiter *w)
{
    return sley_reduce_scatter(w->comm, w->dst, w->src, 1000, SLEY_F32, SLEY_SUM, NULL);
}

static sley_status alltoall(struct waiter *w)
{
    return sley_alltoall(w->comm, w->dst, w->src, LARGE / RANKS, SLEY_U8, NULL);
}

static sley_status barrier(struct waiter *w)
{
    return sley_barrier(w->comm, SLEY_TIMEOUT_NEVER, NULL);
}

static sley_status fused(struct waiter *w)
{
    return sley_gmm_run(w->layer->plan, &w->layer->args, NULL);
}

static sley_status send_large(struct waiter *w)
{
    return sley_send(w->comm, w->src, LARGE, SLEY_U8, w->peer, 0, NULL);
}

static sley_status receive(struct waiter *w)
{
    return sley_recv(w->comm, w->dst, 8, SLEY_U8, w->peer, 0, NULL);
}

static int64_t *own_words(const struct waiter *w)
{
    return sley_window_data(w->window, sley_comm_rank(w->comm));
}

static sley_status signal_wait(struct waiter *w)
{
    return sley_signal_wait(w->window, own_words(w), SLEY_EQ, 1, w->peer, SLEY_TIMEOUT_NEVER, NULL);
}

static sley_status get(struct waiter *w)
{
    sley_tensor local = sley_vector(w->dst, SLEY_U8, LARGE / 4);
    sley_tensor remote = sley_vector(own_words(w), SLEY_U8, LARGE / 4);
    return sley_get(w->window, &local, &remote, w->peer, NULL);
}

static sley_status put_and_flush(struct waiter *w)
{
    sley_tensor local = sley_vector(w->src, SLEY_U8, LARGE / 4);
    sley_tensor remote = sley_vector(own_words(w), SLEY_U8, LARGE / 4);
    sley_status st = sley_put(w->window, &remote, &local, w->peer, NULL);
    return st == SLEY_OK ? sley_flush(w->window, NULL) : st;
}

static sley_status request_wait(struct waiter *w)
{
    sley_tensor local = sley_vector(w->dst, SLEY_U8, LARGE / 4);
    sley_tensor remote = sley_vector(own_words(w), SLEY_U8, LARGE / 4);
    sley_request request;
    sley_status st = sley_get_async(w->window, &request, &local, &remote, w->peer, SLEY_MOVER_AUTO);
    return st == SLEY_OK ? sley_request_wait(w->comm, request, SLEY_TIMEOUT_NEVER) : st;
}

static sley_status window_create(struct waiter *w)
{
    sley_window *window = NULL;
    return sley_window_create(&window, w->comm, 4096, NULL);
}

static sley_status window_destroy(struct waiter *w)
{
    return sley_window_destroy(w->window);
}

static sley_status duplicate(struct waiter *w)
{
    sley_comm *child = NULL;
    return sley_comm_duplicate(&child, w->comm, NULL);
}

static sley_status finalize(struct waiter *w)
{
    return sley_comm_finalize(w->comm);
}

static sley_status status(struct waiter *w)
{
    return sley_comm_status(w->comm);
}

#define KIND(function)                                                                             \
    {                                                                                              \
#function, function                                                                        \
    }

static const struct kind {
    const char *name;
    sley_status (*wait)(struct waiter *w);
} kinds[] = {
    KIND(allreduce_small), KIND(allreduce_large), KIND(broadcast),     KIND(allgather),
    KIND(reduce_scatter),  KIND(alltoall),        KIND(barrier),       KIND(fused),
    KIND(send_large),      KIND(receive),         KIND(signal_wait),   KIND(get),
    KIND(put_and_flush),   KIND(request_wait),    KIND(window_create), KIND(window_destroy),
    KIND(duplicate),       KIND(finalize),        KIND(status)};

static bool is_struck(int rank)
{
    return fault == KILLED_RANK ? rank == VICTIM : host_of(rank) == host_of(VICTIM);
}

/* What needs nothing of the peer but its progress thread succeeds until the fault. */
static void *wait_for_error(void *arg)
{
    struct waiter *w = arg;
    sley_status st = SLEY_OK;
    while ((st = w->kind->wait(w)) == SLEY_OK)
        sleep_seconds(0.01);
    int rank = sley_comm_rank(w->comm);
    int blamed[RANKS];
    int count = sley_last_error_ranks(blamed, RANKS);
    bool right = st == SLEY_EPEER && board->struck && count > 0 && error_has("rank");
    for (int i = 0; i < count; i++)
        right = right && is_struck(blamed[i]) != is_struck(rank);
    if (!right)
        fprintf(stderr, "rank %d, %s: status %d\n", rank, w->kind->name, (int)st);
    CHECK(right);
    return NULL;
}

static void prepare(struct waiter *w, sley_comm *parent, const struct kind *kind)
{
    static struct shape shape;
    *w = (struct waiter){.kind = kind, .peer = is_struck(sley_comm_rank(parent)) ? 0 : VICTIM};
    w->dst = calloc(2, LARGE);
    CHECK(w->dst);
    w->src = w->dst + LARGE;
    CHECK_OK(sley_comm_duplicate(&w->comm, parent, NULL));
    CHECK_OK(sley_window_create(&w->window, w->comm, LARGE / 4, NULL));
    /* Within a host these only copy, and a dead rank's memory stays. */
    bool copies = kind->wait == get || kind->wait == put_and_flush || kind->wait == request_wait;
    if (copies && sley_window_data(w->window, w->peer))
        w->kind = &kinds[0];
    if (kind->wait == fused) {
        shape_uniform(&shape, 2, 64, 16, 512);
        w->layer = layer_create(w->comm, &shape);
    }
}

static void await(atomic_int *word, int least)
{
    while (*word < least)
        sleep_seconds(0.005);
}

/* Returns only after a cut. That comes before any wait, or one side could finish with what the
 * other had already sent. */
static void suffer(int rank)
{
    board->waiting++;
    await(&board->waiting, RANKS);
    if (rank == VICTIM) {
        sleep_seconds(0.1);
        board->struck++;
        if (fault == DEAD_HOST || fault == CUT_LINK)
            plug_host_of(rank, false);
        board->struck++;
    }
    await(&board->struck, 2);
    if (fault != CUT_LINK)
        raise(fault == FROZEN_HOST ? SIGSTOP : SIGKILL);
}

static void live(sley_comm *comm, void *arg)
{
    (void)arg;
    int rank = sley_comm_rank(comm);
    struct waiter waiters[SLEY_COUNT(kinds)];
    for (size_t i = 0; i < SLEY_COUNT(kinds); i++)
        prepare(&waiters[i], comm, &kinds[i]);
    CHECK_OK(sley_barrier(comm, SLEY_TIMEOUT_DEFAULT, NULL));
    if (is_struck(rank) || fault == CUT_LINK)
        suffer(rank);
    for (size_t i = 0; i < SLEY_COUNT(kinds); i++)
        CHECK(pthread_create(&waiters[i].thread, NULL, wait_for_error, &waiters[i]) == 0);
    board->waiting++;
    for (size_t i = 0; i < SLEY_COUNT(kinds); i++) {
        pthread_join(waiters[i].thread, NULL);
        if (waiters[i].layer)
            layer_destroy(waiters[i].layer);
        sley_comm_destroy(waiters[i].comm);
        free(waiters[i].dst);
    }
}

static void every_wait_names_the_victim(void **state)
{
    fault = *(enum fault *)*state;
    if (fault >= DEAD_HOST && !hosts_are_real())
        skip();
    board = shared_zeroes(sizeof *board);
    run_processes(RANKS, &(sley_comm_options){.size = sizeof(sley_comm_options), .threads = 1},
                  live, NULL);
}

static int mend(void **state)
{
    (void)state;
    if (hosts_are_real())
        plug_host_of(VICTIM, true);
    return 0;
}

/* An argument picks the tests by a pattern. */
int main(int argc, char **argv)
{
    setenv("SLEY_HEARTBEAT_TIMEOUT", "4", 0);
    static enum fault faults[] = {KILLED_RANK, FROZEN_HOST, DEAD_HOST, CUT_LINK};
    const struct CMUnitTest tests[] = {
        {"a_killed_rank", every_wait_names_the_victim, NULL, mend, &faults[0]},
        {"a_frozen_host", every_wait_names_the_victim, NULL, mend, &faults[1]},
        {"a_dead_host", every_wait_names_the_victim, NULL, mend, &faults[2]},
        {"a_cut_link", every_wait_names_the_victim, NULL, mend, &faults[3]},
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
