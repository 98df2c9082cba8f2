/* Asynchronous gets and puts, alone and in batches. */
#include "base/memory.h"
#include "onesided/engine.h"

#include <stdlib.h>

static sley_status start(sley_window *window, sley_request *request, enum sley_move_kind kind,
                         const sley_tensor *dst, const sley_tensor *src, int peer, sley_mover mover)
{
    if (!request)
        return sley_fail_null("request");
    struct sley_move move;
    struct sley_engine *engine = NULL;
    sley_status st = sley_move_check(&move, window, kind, dst, src, peer);
    if (st == SLEY_OK)
        st = sley_engine_choose(window->region.comm, &engine, mover, move.copy.bytes);
    if (st == SLEY_OK && !engine)
        st = sley_move_run(&move);
    if (st == SLEY_OK)
        *request = engine ? sley_engine_submit(engine, &move) : (sley_request){0};
    return st;
}

sley_status sley_get_async(sley_window *window, sley_request *request, const sley_tensor *dst,
                           const sley_tensor *src, int peer, sley_mover mover)
{
    return start(window, request, SLEY_MOVE_GET, dst, src, peer, mover);
}

sley_status sley_put_async(sley_window *window, sley_request *request, const sley_tensor *dst,
                           const sley_tensor *src, int peer, sley_mover mover)
{
    return start(window, request, SLEY_MOVE_PUT, dst, src, peer, mover);
}

struct batch {
    struct sley_move *moves;
    int count;
    int64_t bytes;
};

/* Keep the move that has just been written behind the others, as part of the last if it can be. */
static void keep_move(struct batch *batch)
{
    struct sley_move *move = &batch->moves[batch->count];
    const struct sley_copy *next = &move->copy;
    batch->bytes += next->bytes;
    if (next->bytes == 0)
        return;
    struct sley_copy *last = batch->count > 0 ? &move[-1].copy : NULL;
    if (last && move[-1].peer == move->peer && last->ndim == 0 && next->ndim == 0 &&
        last->dst + last->bytes == next->dst && last->src + last->bytes == next->src)
        last->bytes = last->run += next->bytes;
    else
        batch->count++;
}

static sley_status check_batch(struct batch *batch, const sley_window *window,
                               enum sley_move_kind kind, const sley_tensor *dst,
                               const sley_tensor *src, const int *peers, int count)
{
    if (count < 0 || count > SLEY_MAX_BATCH)
        return sley_fail(SLEY_EINVAL, "count is %d; a batch has 0 to %d transfers", count,
                         SLEY_MAX_BATCH);
    if (count > 0 && (!dst || !src || !peers))
        return sley_fail_null(!dst ? "dst" : !src ? "src" : "peers");
    batch->moves = sley_alloc(count * sizeof *batch->moves, "a batch of transfers");
    if (!batch->moves)
        return SLEY_ENOMEM;
    for (int i = 0; i < count; i++) {
        sley_status st =
            sley_move_check(&batch->moves[batch->count], window, kind, &dst[i], &src[i], peers[i]);
        if (st != SLEY_OK)
            return sley_fail(st, "transfer %d: %s", i, sley_last_error());
        keep_move(batch);
        if (batch->bytes > SLEY_MAX_EXTENT)
            return sley_fail(SLEY_EINVAL, "the batch moves more than 2^56 bytes");
    }
    return SLEY_OK;
}

static sley_status start_batch(sley_window *window, sley_request *request, enum sley_move_kind kind,
                               const sley_tensor *dst, const sley_tensor *src, const int *peers,
                               int count, sley_mover mover)
{
    if (!request)
        return sley_fail_null("request");
    struct batch batch = {0};
    struct sley_engine *engine = NULL;
    sley_status st = sley_window_check(window);
    if (st == SLEY_OK)
        st = check_batch(&batch, window, kind, dst, src, peers, count);
    if (st == SLEY_OK)
        st = sley_engine_choose(window->region.comm, &engine, mover, batch.bytes);
    if (st == SLEY_OK && engine) {
        *request = sley_engine_submit_list(engine, batch.moves, batch.count);
        return SLEY_OK;
    }
    for (int i = 0; st == SLEY_OK && i < batch.count; i++)
        st = sley_move_run(&batch.moves[i]);
    free(batch.moves);
    if (st == SLEY_OK)
        *request = (sley_request){0};
    return st;
}

sley_status sley_get_batch(sley_window *window, sley_request *request, const sley_tensor *dst,
                           const sley_tensor *src, const int *peers, int count, sley_mover mover)
{
    return start_batch(window, request, SLEY_MOVE_GET, dst, src, peers, count, mover);
}

sley_status sley_put_batch(sley_window *window, sley_request *request, const sley_tensor *dst,
                           const sley_tensor *src, const int *peers, int count, sley_mover mover)
{
    return start_batch(window, request, SLEY_MOVE_PUT, dst, src, peers, count, mover);
}
