/* Reduce and broadcast that only the root calls. */
#include "base/fpmode.h"
#include "base/memory.h"
#include "kernel/reduce.h"
#include "onesided/move.h"

#include <sley/tiles.h>

#include <stdlib.h>

/* Data from ranks that are not direct passes through this much memory, shared among them. */
#define INBOX_BYTES (256 * 1024)

/* A broadcast sends this much to every rank in turn, so that it is read from the cache. */
#define BROADCAST_PIECE (128 * 1024)

struct rooted {
    struct sley_move move; /* with this rank as its peer */
    sley_op op;
    int count;
    int16_t ranks[SLEY_MAX_RANKS];
};

static size_t used_bytes(const struct rooted *rooted)
{
    return offsetof(struct rooted, ranks) + rooted->count * sizeof *rooted->ranks;
}

static sley_status check_ranks(struct rooted *rooted, const sley_window *window, const int *ranks,
                               int count)
{
    int size = window->region.comm->size;
    if (!ranks && count != 0)
        return sley_fail(SLEY_EINVAL, "ranks is null, but count is %d", count);
    if (ranks && (count < 1 || count > size))
        return sley_fail(SLEY_EINVAL, "count is %d; a list has 1 to %d ranks", count, size);
    struct sley_rankset listed = {0};
    rooted->count = ranks ? count : size;
    for (int i = 0; i < rooted->count; i++) {
        int rank = ranks ? ranks[i] : i;
        if (!sley_window_has_rank(window, rank))
            return sley_window_fail_rank(window, rank, "one of the ranks");
        if (sley_rankset_has(&listed, rank))
            return sley_fail(SLEY_EINVAL, "rank %d is listed twice", rank);
        sley_rankset_add(&listed, rank);
        rooted->ranks[i] = (int16_t)rank;
    }
    return SLEY_OK;
}

static sley_status check_rooted(struct rooted *rooted, const sley_window *window,
                                enum sley_move_kind kind, const sley_tensor *dst,
                                const sley_tensor *src, const int *ranks, int count)
{
    sley_status st = sley_window_check(window);
    if (st == SLEY_OK)
        st = check_ranks(rooted, window, ranks, count);
    /* Whether the views overlap depends on the rank. */
    for (int i = 0; st == SLEY_OK && i < rooted->count; i++)
        st = sley_move_check(&rooted->move, window, kind, dst, src, rooted->ranks[i]);
    if (st == SLEY_OK)
        sley_move_describe(&rooted->move, &window->region, kind, dst, src,
                           window->region.comm->rank);
    return st;
}

struct reducer {
    const struct rooted *rooted;
    char *inbox;   /* a piece for each rank; null if all are direct */
    int64_t piece; /* the most bytes that are reduced at once */
};

/* Reduce the `bytes` at `offset` in every rank's copy. */
static sley_status reduce_piece(const struct reducer *reducer, char *dst, int64_t offset,
                                int64_t bytes)
{
    const struct rooted *rooted = reducer->rooted;
    const struct sley_region *region = rooted->move.region;
    const void *sources[SLEY_MAX_RANKS];
    for (int i = 0; i < rooted->count; i++) {
        int rank = rooted->ranks[i];
        sources[i] = sley_region_at(region, rank, offset);
        if (sley_region_is_direct(region, rank))
            continue;
        char *inbox = reducer->inbox + i * reducer->piece;
        sley_status st = sley_region_get(region, inbox, rank, offset, bytes);
        if (st != SLEY_OK)
            return st;
        sources[i] = inbox;
    }
    sley_dtype dtype = rooted->move.dtype;
    sley_reduce_local(region->comm->family,
                      &(struct sley_reduction){.dst = dst,
                                               .dst_dtype = dtype,
                                               .src_dtype = dtype,
                                               .op = rooted->op,
                                               .sources = rooted->count,
                                               .src = sources,
                                               .count = bytes / sley_dtype_size(dtype)});
    return SLEY_OK;
}

static sley_status run_reduce(sley_window *window, void *arg)
{
    const struct rooted *rooted = arg;
    const struct sley_copy *copy = &rooted->move.copy;
    struct reducer reducer = {.rooted = rooted, .piece = copy->bytes};
    if (window->region.comm->transport) {
        reducer.piece =
            sley_min(copy->bytes, sley_round_up(INBOX_BYTES / rooted->count, SLEY_LINE));
        reducer.inbox = sley_alloc(reducer.piece * rooted->count, "a rooted reduce");
        if (!reducer.inbox)
            return SLEY_ENOMEM;
    }
    sley_status st = SLEY_OK;
    sley_fpmode mode = sley_fpmode_enter();
    for (int64_t done = 0; st == SLEY_OK && done < copy->bytes;) {
        struct sley_rows rows =
            sley_copy_rows_at(copy, done, sley_min(done + reducer.piece, copy->bytes));
        int64_t offset = sley_window_offset(window, (uintptr_t)rows.src);
        for (int64_t i = 0; st == SLEY_OK && i < rows.axis.count; i++)
            st = reduce_piece(&reducer, rows.dst + i * rows.axis.dst_step,
                              offset + i * rows.axis.src_step, rows.run);
        done += sley_rows_bytes(&rows);
    }
    sley_fpmode_leave(mode);
    free(reducer.inbox);
    return st;
}

sley_status sley_window_reduce(sley_window *window, const sley_tensor *dst, const sley_tensor *src,
                               sley_op op, const int *ranks, int count, sley_stream *stream)
{
    if ((unsigned)op > SLEY_MAX)
        return sley_fail(SLEY_EINVAL, "op is %d; a rooted reduce takes sum, prod, min or max",
                         (int)op);
    struct rooted rooted;
    rooted.op = op;
    sley_status st = check_rooted(&rooted, window, SLEY_MOVE_GET, dst, src, ranks, count);
    if (st != SLEY_OK)
        return st;
    return sley_window_submit(window, stream, run_reduce, &rooted, used_bytes(&rooted));
}

static sley_status run_broadcast(sley_window *window, void *arg)
{
    const struct rooted *rooted = arg;
    const struct sley_copy *own = &rooted->move.copy;
    struct sley_move move = rooted->move;
    int64_t offset = sley_window_offset(window, (uintptr_t)own->dst);
    sley_status st = SLEY_OK;
    for (int64_t done = 0; st == SLEY_OK && done < own->bytes; done += BROADCAST_PIECE) {
        for (int i = 0; st == SLEY_OK && i < rooted->count; i++) {
            move.peer = rooted->ranks[i];
            move.copy.dst = sley_region_at(&window->region, move.peer, offset);
            st = sley_move_part(&move, done, sley_min(done + BROADCAST_PIECE, own->bytes));
        }
    }
    return st;
}

sley_status sley_window_broadcast(sley_window *window, const sley_tensor *dst,
                                  const sley_tensor *src, const int *ranks, int count,
                                  sley_stream *stream)
{
    struct rooted rooted;
    sley_status st = check_rooted(&rooted, window, SLEY_MOVE_PUT, dst, src, ranks, count);
    if (st != SLEY_OK)
        return st;
    return sley_window_submit(window, stream, run_broadcast, &rooted, used_bytes(&rooted));
}
