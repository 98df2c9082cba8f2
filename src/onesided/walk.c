/* Tile walks, and the staged copies that are made of them. */
#include "base/memory.h"
#include "onesided/engine.h"

#include <sley/tiles.h>

#include <inttypes.h>
#include <stdlib.h>

/* A staged copy has no computing to overlap. Below this length it runs from the caches, and a tile
 * that one core fills and another empties only slows it. */
#define OVERLAPPED_COPY_BYTES (8 << 20)

/* Tile n passes through buffer n % buffers. */
struct sley_walk {
    const sley_window *window; /* either handle may have been destroyed since */
    sley_comm *comm;
    enum sley_move_kind kind;
    int peer;
    struct sley_engine *engine; /* null if the caller moves the tiles */
    sley_tensor remote;
    sley_tensor buffer[2]; /* as matrices */
    sley_request request[2];
    int buffers;
    int64_t across, down; /* tiles in one matrix of the remote tensor */
    int64_t count;
    int64_t taken, started; /* tiles given to the caller; tiles whose transfer has begun */
    bool holding;           /* the caller has not given the last one back */
    bool failed;            /* and so has the communicator */
    bool lacked_tile;       /* a call was given a null tile */
};

/* The last two dimensions of a view, made up if it lacks them. */
static sley_tensor last_matrix(const sley_tensor *view)
{
    sley_tensor matrix = {.data = view->data, .dtype = view->dtype, .ndim = 2, .shape = {1, 1}};
    for (int i = 0; i < 2; i++) {
        int d = view->ndim - 2 + i;
        if (d >= 0) {
            matrix.shape[i] = view->shape[d];
            matrix.stride[i] = view->stride[d];
        }
    }
    return matrix;
}

static sley_tile tile_at(const sley_walk *walk, int64_t number)
{
    const sley_tensor *remote = &walk->remote;
    sley_tile tile = {.view = walk->buffer[number % walk->buffers], .number = number};
    int64_t places[] = {number / walk->across % walk->down, number % walk->across};
    for (int i = 0; i < 2; i++) {
        int d = remote->ndim - 2 + i;
        if (d >= 0)
            tile.origin[d] = places[i] * tile.view.shape[i];
        tile.view.shape[i] =
            sley_min(tile.view.shape[i], d >= 0 ? remote->shape[d] - tile.origin[d] : 1);
    }
    int64_t outer = number / (walk->across * walk->down);
    for (int d = remote->ndim - 3; d >= 0; d--) {
        tile.origin[d] = outer % remote->shape[d];
        outer /= remote->shape[d];
    }
    return tile;
}

/* What `tile` covers of a view that has the remote tensor's shape. */
static sley_tensor part_under(const sley_tile *tile, const sley_tensor *view)
{
    int64_t offset = 0;
    for (int d = 0; d < view->ndim; d++)
        offset += tile->origin[d] * view->stride[d];
    sley_tensor part = last_matrix(view);
    part.data = (char *)view->data + offset * (int64_t)sley_dtype_size(view->dtype);
    part.shape[0] = tile->view.shape[0];
    part.shape[1] = tile->view.shape[1];
    return part;
}

static void start_next(sley_walk *walk)
{
    sley_tile tile = tile_at(walk, walk->started++);
    sley_tensor part = part_under(&tile, &walk->remote);
    bool get = walk->kind == SLEY_MOVE_GET;
    struct sley_move move;
    sley_move_describe(&move, &walk->window->region, walk->kind, get ? &tile.view : &part,
                       get ? &part : &tile.view, walk->peer);
    if (walk->engine) {
        walk->request[tile.number % walk->buffers] = sley_engine_submit(walk->engine, &move);
    } else if (sley_move_run(&move) != SLEY_OK) {
        sley_comm_fail_here(walk->comm);
        walk->failed = true;
    }
}

/* Start to fetch the tiles before number `end`. With no engine, fetching early would only push the
 * current tile out of the cache. */
static void fetch(sley_walk *walk, int64_t end)
{
    if (walk->engine)
        end += walk->buffers - 1;
    while (walk->started < sley_min(end, walk->count))
        start_next(walk);
}

static void await_buffer(sley_walk *walk, int64_t buffer)
{
    if (walk->engine &&
        sley_request_wait(walk->comm, walk->request[buffer], SLEY_TIMEOUT_NEVER) != SLEY_OK)
        walk->failed = true;
}

bool sley_walk_next(sley_walk *walk, sley_tile *tile)
{
    if (walk && !tile)
        walk->lacked_tile = true;
    if (!walk || !tile || walk->failed || sley_window_check(walk->window) != SLEY_OK)
        return false;
    if (walk->kind == SLEY_MOVE_GET)
        fetch(walk, walk->taken + 1);
    else if (walk->holding)
        start_next(walk);
    walk->holding = false;
    if (walk->taken == walk->count)
        return false;
    await_buffer(walk, walk->taken % walk->buffers);
    if (walk->failed)
        return false;
    *tile = tile_at(walk, walk->taken++);
    walk->holding = true;
    return true;
}

static sley_status finish(sley_walk *walk)
{
    for (int i = 0; i < walk->buffers; i++)
        await_buffer(walk, i);
    sley_status st = walk->lacked_tile ? sley_fail_null("tile") : sley_window_check(walk->window);
    return st == SLEY_OK && walk->failed ? sley_comm_status(walk->comm) : st;
}

static sley_status check_tile(const sley_tensor *tile, const char *name, const sley_tensor *remote)
{
    sley_status st = sley_move_check_local(tile, name, true);
    if (st != SLEY_OK)
        return st;
    if (tile->ndim != 1 && tile->ndim != 2)
        return sley_fail(SLEY_EINVAL, "%s has %d dimensions; a tile has 1 or 2", name, tile->ndim);
    if (sley_tensor_count(tile, tile->ndim) == 0)
        return sley_fail(SLEY_EINVAL, "%s is empty", name);
    if (tile->dtype != remote->dtype)
        return sley_fail(SLEY_EINVAL, "%s is %s, but the remote tensor is %s", name,
                         sley_dtype_name(tile->dtype), sley_dtype_name(remote->dtype));
    return SLEY_OK;
}

static sley_status check_pong(const sley_tensor *pong, const sley_tensor *ping)
{
    if (pong->shape[0] != ping->shape[0] || pong->shape[1] != ping->shape[1])
        return sley_fail(SLEY_EINVAL,
                         "ping is %" PRId64 " x %" PRId64 ", but pong is %" PRId64 " x %" PRId64,
                         ping->shape[0], ping->shape[1], pong->shape[0], pong->shape[1]);
    if (sley_spans_overlap(sley_tensor_span(ping), sley_tensor_span(pong)))
        return sley_fail(SLEY_EINVAL, "ping overlaps pong");
    return SLEY_OK;
}

static sley_status check_apart(const sley_walk *walk, const sley_tensor *view, const char *name)
{
    for (int i = 0; i < walk->buffers; i++) {
        if (sley_spans_overlap(sley_tensor_span(&walk->buffer[i]), sley_tensor_span(view)))
            return sley_fail(SLEY_EINVAL, "%s overlaps %s", i == 0 ? "ping" : "pong", name);
    }
    return SLEY_OK;
}

static sley_status check_walk(const sley_window *window, enum sley_move_kind kind,
                              const sley_tensor *remote, const sley_tensor *ping,
                              const sley_tensor *pong, int peer)
{
    bool get = kind == SLEY_MOVE_GET;
    sley_status st = sley_window_check(window);
    if (st == SLEY_OK && !sley_window_has_rank(window, peer))
        st = sley_window_fail_rank(window, peer, "peer");
    if (st == SLEY_OK)
        st = sley_move_check_remote(window, remote, get ? "src" : "dst", !get);
    if (st == SLEY_OK)
        st = check_tile(ping, "ping", remote);
    return st == SLEY_OK && pong ? check_tile(pong, "pong", remote) : st;
}

/* Check the arguments and fill in the walk. Nothing moves yet. */
static sley_status prepare(sley_walk *walk, const sley_window *window, enum sley_move_kind kind,
                           const sley_tensor *remote, const sley_tensor *ping,
                           const sley_tensor *pong, int peer, sley_mover mover)
{
    sley_status st = check_walk(window, kind, remote, ping, pong, peer);
    if (st != SLEY_OK)
        return st;
    sley_tensor matrix = last_matrix(remote);
    sley_tensor tile = last_matrix(ping);
    *walk = (sley_walk){.window = window,
                        .comm = window->region.comm,
                        .kind = kind,
                        .peer = peer,
                        .remote = *remote,
                        .buffer = {tile, pong ? last_matrix(pong) : tile},
                        .buffers = pong ? 2 : 1,
                        .across = sley_div_up(matrix.shape[1], tile.shape[1]),
                        .down = sley_div_up(matrix.shape[0], tile.shape[0])};
    walk->count = walk->across * walk->down * sley_tensor_count(remote, remote->ndim - 2);

    sley_tensor there = sley_move_remote_view(&window->region, remote, peer);
    st = check_apart(walk, &there, "the remote tensor");
    if (st == SLEY_OK && pong)
        st = check_pong(&walk->buffer[1], &tile);
    if (st != SLEY_OK)
        return st;
    /* With one buffer, the caller would only wait while the engine copied. */
    int64_t bytes = sley_min(tile.shape[0], matrix.shape[0]) *
                    sley_min(tile.shape[1], matrix.shape[1]) * (int64_t)sley_dtype_size(tile.dtype);
    return sley_engine_choose(walk->comm, &walk->engine, mover, pong ? bytes : 0);
}

static sley_status begin(sley_walk **out, const sley_window *window, enum sley_move_kind kind,
                         const sley_tensor *remote, const sley_tensor *ping,
                         const sley_tensor *pong, int peer, sley_mover mover)
{
    if (!out)
        return sley_fail_null("walk");
    sley_walk *walk = sley_alloc(sizeof *walk, "a tile walk");
    if (!walk)
        return SLEY_ENOMEM;
    sley_status st = prepare(walk, window, kind, remote, ping, pong, peer, mover);
    if (st != SLEY_OK) {
        free(walk);
        return st;
    }
    if (kind == SLEY_MOVE_GET)
        fetch(walk, 0);
    *out = walk;
    return SLEY_OK;
}

sley_status sley_walk_get(sley_walk **walk, sley_window *window, const sley_tensor *ping,
                          const sley_tensor *pong, const sley_tensor *src, int peer,
                          sley_mover mover)
{
    return begin(walk, window, SLEY_MOVE_GET, src, ping, pong, peer, mover);
}

sley_status sley_walk_put(sley_walk **walk, sley_window *window, const sley_tensor *dst,
                          const sley_tensor *ping, const sley_tensor *pong, int peer,
                          sley_mover mover)
{
    return begin(walk, window, SLEY_MOVE_PUT, dst, ping, pong, peer, mover);
}

sley_status sley_walk_end(sley_walk *walk)
{
    sley_status st = walk ? finish(walk) : SLEY_OK;
    free(walk);
    return st;
}

static sley_status copy_staged(const sley_window *window, enum sley_move_kind kind,
                               const sley_tensor *dst, const sley_tensor *src,
                               const sley_tensor *ping, const sley_tensor *pong, int peer,
                               sley_mover mover)
{
    bool get = kind == SLEY_MOVE_GET;
    const sley_tensor *local = get ? dst : src;
    struct sley_move whole;
    sley_walk walk;
    sley_status st = sley_move_check(&whole, window, kind, dst, src, peer);
    if (st != SLEY_OK)
        return st;
    if (mover == SLEY_MOVER_AUTO && whole.copy.bytes < OVERLAPPED_COPY_BYTES &&
        sley_region_is_direct(whole.region, peer))
        mover = SLEY_MOVER_DIRECT;
    st = prepare(&walk, window, kind, get ? src : dst, ping, pong, peer, mover);
    if (st == SLEY_OK)
        st = check_apart(&walk, local, get ? "dst" : "src");
    if (st != SLEY_OK)
        return st;
    for (sley_tile tile; sley_walk_next(&walk, &tile);) {
        sley_tensor part = part_under(&tile, local);
        struct sley_copy copy;
        sley_copy_describe(&copy, get ? &part : &tile.view, get ? &tile.view : &part);
        sley_copy_run(&copy);
    }
    return finish(&walk);
}

sley_status sley_get_staged(sley_window *window, const sley_tensor *dst, const sley_tensor *src,
                            const sley_tensor *ping, const sley_tensor *pong, int peer,
                            sley_mover mover)
{
    return copy_staged(window, SLEY_MOVE_GET, dst, src, ping, pong, peer, mover);
}

sley_status sley_put_staged(sley_window *window, const sley_tensor *dst, const sley_tensor *src,
                            const sley_tensor *ping, const sley_tensor *pong, int peer,
                            sley_mover mover)
{
    return copy_staged(window, SLEY_MOVE_PUT, dst, src, ping, pong, peer, mover);
}
