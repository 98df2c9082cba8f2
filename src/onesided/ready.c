/* The ready queue: a bounded ring in which each cell says whose turn it is. */
#include "base/memory.h"
#include "base/options.h"
#include "comm/comm.h"

#include <sley/tiles.h>

#include <inttypes.h>
#include <stdlib.h>

enum side {
    PUSH,
    POP
};

/* On lap n of the ring, a cell's turn is 2n while it awaits a push and 2n + 1 while it awaits a
 * pop. Advancing the turn hands `tile`, and all that its pusher wrote, to the other side. */
struct cell {
    _Atomic uint64_t turn;
    int64_t tile;
};

struct sley_ready_queue {
    sley_comm *comm;
    uint64_t capacity;
    struct {
        _Alignas(SLEY_APART) _Atomic uint64_t count;
    } done[2]; /* by side */
    _Alignas(SLEY_APART) struct sley_bell bell;
    _Alignas(SLEY_APART) struct cell cells[];
};

sley_status sley_ready_create(sley_ready_queue **out, sley_comm *comm, int64_t capacity)
{
    sley_status st = sley_comm_check(comm);
    if (st != SLEY_OK)
        return st;
    if (!out)
        return sley_fail_null("queue");
    if (capacity < 1 || capacity > SLEY_MAX_READY)
        return sley_fail(SLEY_EINVAL, "capacity is %" PRId64 "; it must be from 1 to %d", capacity,
                         SLEY_MAX_READY);
    sley_ready_queue *queue =
        sley_alloc(sizeof *queue + capacity * sizeof(struct cell), "a ready queue");
    if (!queue)
        return SLEY_ENOMEM;
    queue->comm = comm;
    queue->capacity = capacity;
    *out = queue;
    return SLEY_OK;
}

void sley_ready_destroy(sley_ready_queue *queue)
{
    free(queue);
}

/* The side's next cell, or null if it is not that side's turn there yet. */
static struct cell *claim(sley_ready_queue *queue, enum side side)
{
    _Atomic uint64_t *count = &queue->done[side].count;
    for (;;) {
        uint64_t place = atomic_load(count);
        struct cell *cell = &queue->cells[place % queue->capacity];
        uint64_t turn = atomic_load(&cell->turn);
        uint64_t ours = place / queue->capacity * 2 + side;
        if (turn < ours)
            return NULL;
        if (turn == ours && atomic_compare_exchange_weak(count, &place, place + 1))
            return cell;
    }
}

sley_status sley_ready_push(sley_ready_queue *queue, int64_t tile)
{
    if (!queue)
        return sley_fail_null("queue");
    struct cell *cell = claim(queue, PUSH);
    if (!cell)
        return sley_pending("the ready queue is full");
    cell->tile = tile;
    atomic_fetch_add(&cell->turn, 1);
    sley_bell_ring(&queue->bell);
    return SLEY_OK;
}

struct taker {
    sley_ready_queue *queue;
    int64_t *tile;
};

static bool take(void *arg)
{
    const struct taker *taker = arg;
    struct cell *cell = claim(taker->queue, POP);
    if (!cell)
        return false;
    *taker->tile = cell->tile;
    atomic_fetch_add(&cell->turn, 1);
    return true;
}

static sley_status look_around(void *arg)
{
    const struct taker *taker = arg;
    return sley_comm_status(taker->queue->comm);
}

sley_status sley_ready_test(sley_ready_queue *queue, int64_t *tile)
{
    if (!queue || !tile)
        return sley_fail_null(queue ? "tile" : "queue");
    struct taker taker = {queue, tile};
    if (take(&taker))
        return SLEY_OK;
    sley_status st = look_around(&taker);
    return st == SLEY_OK ? sley_pending("the ready queue is empty") : st;
}

sley_status sley_ready_wait(sley_ready_queue *queue, int64_t *tile, int64_t timeout_us)
{
    sley_status st = sley_timeout_check(timeout_us);
    if (st == SLEY_OK)
        st = sley_ready_test(queue, tile);
    if (st != SLEY_EPENDING)
        return st;
    /* The computing threads may well need this core. */
    struct taker taker = {queue, tile};
    struct sley_wait wait = {.ready = take,
                             .poll = look_around,
                             .arg = &taker,
                             .bell = &queue->bell,
                             .patience = SLEY_WAIT_YIELD,
                             .timeout_us = sley_comm_timeout(queue->comm, timeout_us)};
    if (sley_wait(&wait) == SLEY_OK)
        return SLEY_OK;
    st = look_around(&taker);
    if (st != SLEY_OK)
        return st;
    return sley_fail(SLEY_ETIMEDOUT, "no thread of rank %d had a tile ready in %g s",
                     queue->comm->rank, (double)wait.timeout_us / 1e6);
}
