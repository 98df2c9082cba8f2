#include "onesided/move.h"

#include "base/trace.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

sley_status sley_move_check_local(const sley_tensor *view, const char *name, bool written)
{
    sley_status st = sley_tensor_check(view, name, -1);
    if (st == SLEY_OK && written && !sley_tensor_distinct(view))
        return sley_fail(SLEY_EINVAL, "%s is written, but its strides make elements overlap", name);
    return st;
}

sley_status sley_move_check_remote(const sley_window *window, const sley_tensor *view,
                                   const char *name, bool written)
{
    sley_status st = sley_move_check_local(view, name, written);
    return st == SLEY_OK ? sley_window_check_span(window, sley_tensor_span(view), name) : st;
}

static sley_status check_alike(const sley_tensor *dst, const sley_tensor *src)
{
    if (dst->dtype != src->dtype)
        return sley_fail(SLEY_EINVAL, "dst is %s, but src is %s", sley_dtype_name(dst->dtype),
                         sley_dtype_name(src->dtype));
    if (dst->ndim != src->ndim)
        return sley_fail(SLEY_EINVAL, "dst has %d dimensions, but src has %d", dst->ndim,
                         src->ndim);
    for (int d = 0; d < dst->ndim; d++) {
        if (dst->shape[d] != src->shape[d])
            return sley_fail(SLEY_EINVAL,
                             "dst has length %" PRId64 " in dimension %d, but src has %" PRId64,
                             dst->shape[d], d, src->shape[d]);
    }
    return SLEY_OK;
}

static bool is_misaligned(enum sley_move_kind kind, const sley_tensor *dst)
{
    return kind == SLEY_MOVE_ADD && (uintptr_t)dst->data % sley_dtype_size(dst->dtype) != 0;
}

sley_status sley_move_check_views(const sley_window *window, enum sley_move_kind kind,
                                  const sley_tensor *dst, const sley_tensor *src)
{
    bool get = kind == SLEY_MOVE_GET;
    sley_status st = sley_move_check_local(get ? dst : src, get ? "dst" : "src", get);
    if (st == SLEY_OK)
        st = sley_move_check_remote(window, get ? src : dst, get ? "src" : "dst", !get);
    if (st == SLEY_OK)
        st = check_alike(dst, src);
    if (st == SLEY_OK && is_misaligned(kind, dst))
        return sley_fail(SLEY_EINVAL, "dst is misaligned: an atomic add of %s needs %zu bytes",
                         sley_dtype_name(dst->dtype), sley_dtype_size(dst->dtype));
    return st;
}

static void *at_peer(const struct sley_region *region, const void *own, int peer)
{
    return (char *)own + (peer - region->comm->rank) * region->stride;
}

sley_tensor sley_move_remote_view(const struct sley_region *region, const sley_tensor *view,
                                  int peer)
{
    sley_tensor remote = *view;
    if (view->data)
        remote.data = at_peer(region, view->data, peer);
    return remote;
}

/* Finish a move whose copy still has this rank's own addresses on its remote side. */
static void aim(struct sley_move *move, const struct sley_region *region, enum sley_move_kind kind,
                sley_dtype dtype, int peer)
{
    move->region = region;
    move->kind = kind;
    move->dtype = dtype;
    move->peer = peer;
    if (move->copy.bytes == 0)
        return;
    if (kind == SLEY_MOVE_GET)
        move->copy.src = at_peer(region, move->copy.src, peer);
    else
        move->copy.dst = at_peer(region, move->copy.dst, peer);
}

void sley_move_describe(struct sley_move *move, const struct sley_region *region,
                        enum sley_move_kind kind, const sley_tensor *dst, const sley_tensor *src,
                        int peer)
{
    sley_copy_describe(&move->copy, dst, src);
    aim(move, region, kind, dst->dtype, peer);
}

/* The length of two views that are well formed, alike, dense and not empty; otherwise 0. */
static inline __attribute__((always_inline)) int64_t dense_bytes(const sley_tensor *dst,
                                                                 const sley_tensor *src)
{
    if (!dst || !src || !dst->data || !src->data || dst->dtype != src->dtype ||
        dst->ndim != src->ndim || dst->ndim < 0 || dst->ndim > SLEY_MAX_DIMS ||
        dst->memory != SLEY_MEMORY_HOST || src->memory != SLEY_MEMORY_HOST)
        return 0;
    int64_t count = 1;
    for (int d = dst->ndim - 1; d >= 0; d--) {
        if (dst->shape[d] != src->shape[d] || dst->shape[d] <= 0 || dst->stride[d] != count ||
            src->stride[d] != count || __builtin_mul_overflow(count, dst->shape[d], &count))
            return 0;
    }
    return count > SLEY_MAX_EXTENT ? 0 : count * (int64_t)sley_dtype_size(dst->dtype);
}

/* The common case, at a fraction of the cost of the full check, which judges all that this
 * declines. A transfer of a few kilobytes takes no longer than that check. */
static inline __attribute__((always_inline)) bool
accept_dense(struct sley_move *move, const sley_window *window, enum sley_move_kind kind,
             const sley_tensor *dst, const sley_tensor *src, int peer)
{
    int64_t bytes = dense_bytes(dst, src);
    if (bytes == 0 || is_misaligned(kind, dst) ||
        !sley_window_holds(window, (uintptr_t)(kind == SLEY_MOVE_GET ? src : dst)->data, bytes))
        return false;
    sley_copy_describe_run(&move->copy, dst->data, src->data, bytes);
    aim(move, &window->region, kind, dst->dtype, peer);
    uintptr_t to = (uintptr_t)move->copy.dst;
    uintptr_t from = (uintptr_t)move->copy.src;
    return !sley_spans_overlap((struct sley_span){to, to + bytes},
                               (struct sley_span){from, from + bytes});
}

static __attribute__((noinline)) sley_status
check_in_full(struct sley_move *move, const sley_window *window, enum sley_move_kind kind,
              const sley_tensor *dst, const sley_tensor *src, int peer)
{
    sley_status st = sley_move_check_views(window, kind, dst, src);
    if (st != SLEY_OK)
        return st;
    sley_move_describe(move, &window->region, kind, dst, src, peer);
    if (kind != SLEY_MOVE_ADD && sley_copy_stays(&move->copy))
        return SLEY_OK;
    bool get = kind == SLEY_MOVE_GET;
    sley_tensor remote = sley_move_remote_view(&window->region, get ? src : dst, peer);
    if (sley_tensors_collide(&remote, get ? dst : src))
        return sley_fail(SLEY_EINVAL, "dst overlaps src");
    return SLEY_OK;
}

sley_status sley_move_check(struct sley_move *move, const sley_window *window,
                            enum sley_move_kind kind, const sley_tensor *dst,
                            const sley_tensor *src, int peer)
{
    sley_status st = sley_window_check(window);
    if (st != SLEY_OK)
        return st;
    if (!sley_window_has_rank(window, peer))
        return sley_window_fail_rank(window, peer, "peer");
    if (accept_dense(move, window, kind, dst, src, peer))
        return SLEY_OK;
    return check_in_full(move, window, kind, dst, src, peer);
}

static inline sley_status move_run(const struct sley_move *move, char *dst, const char *src,
                                   int64_t bytes)
{
    const struct sley_region *region = move->region;
    const char *remote = sley_region_at(region, move->peer, 0);
    if (move->kind == SLEY_MOVE_GET)
        return sley_region_get(region, dst, move->peer, src - remote, bytes);
    if (move->kind == SLEY_MOVE_PUT)
        return sley_region_put(region, move->peer, dst - remote, src, bytes);
    return sley_region_add(region, move->peer, dst - remote, src, bytes, move->dtype);
}

static sley_status move_rows(const struct sley_move *move, const struct sley_rows *rows)
{
    if (move->kind != SLEY_MOVE_ADD && sley_region_is_direct(move->region, move->peer)) {
        sley_rows_copy(rows, move->copy.bytes);
        return SLEY_OK;
    }
    sley_status st = SLEY_OK;
    for (int64_t i = 0; st == SLEY_OK && i < rows->axis.count; i++)
        st = move_run(move, rows->dst + i * rows->axis.dst_step,
                      rows->src + i * rows->axis.src_step, rows->run);
    return st;
}

/* Take as many rows from byte `from` on as one message carries. `local` gets the copies between
 * this rank's own memory and the packed data. */
static void take_stripes(const struct sley_move *move, struct sley_stripes *stripes,
                         struct sley_rows *local, int64_t from, int64_t to)
{
    const char *copy = sley_region_at(move->region, move->peer, 0);
    bool get = move->kind == SLEY_MOVE_GET;
    stripes->bytes = stripes->count = 0;
    for (; from + stripes->bytes < to && stripes->count < SLEY_MAX_STRIPES; local++) {
        *local = sley_copy_rows_at(&move->copy, from + stripes->bytes, to);
        int64_t *step = get ? &local->axis.src_step : &local->axis.dst_step;
        stripes->list[stripes->count++] = (struct sley_stripe){
            (get ? local->src : local->dst) - copy, local->run, local->axis.count, *step};
        *step = local->run;
        if (get)
            local->src = stripes->packed + stripes->bytes;
        else
            local->dst = stripes->packed + stripes->bytes;
        stripes->bytes += sley_rows_bytes(local);
    }
}

/* Over a network, a message for each row would cost far more than packing them does. */
static __attribute__((noinline)) sley_status move_stripes(const struct sley_move *move,
                                                          int64_t from, int64_t to)
{
    int64_t most = sley_min(to - from, move->region->comm->transport->stripe_bytes);
    struct sley_rows local[SLEY_MAX_STRIPES];
    struct sley_stripes stripes;
    stripes.packed = malloc(most + sizeof stripes.list);
    if (!stripes.packed)
        return sley_fail(SLEY_ENOMEM, "cannot allocate %" PRId64 " bytes to pack rows", most);
    bool get = move->kind == SLEY_MOVE_GET;
    sley_status st = SLEY_OK;
    for (; st == SLEY_OK && from < to; from += stripes.bytes) {
        take_stripes(move, &stripes, local, from, sley_min(to, from + most));
        if (get)
            st = sley_region_get_stripes(move->region, move->peer, &stripes);
        for (int i = 0; st == SLEY_OK && i < stripes.count; i++)
            sley_rows_copy(&local[i], 0);
        if (!get)
            st = sley_region_put_stripes(move->region, move->peer, &stripes,
                                         move->kind == SLEY_MOVE_ADD ? move->dtype
                                                                     : SLEY_DTYPE_NONE);
    }
    free(stripes.packed);
    return st;
}

static sley_status move_part(const struct sley_move *move, int64_t from, int64_t to)
{
    const struct sley_copy *copy = &move->copy;
    if (from == to || sley_copy_stays(copy))
        return SLEY_OK;
    if (copy->ndim == 0 && copy->bytes < SLEY_STREAMED_BYTES)
        return move_run(move, copy->dst + from, copy->src + from, to - from);
    if (!sley_region_is_direct(move->region, move->peer) &&
        copy->run < move->region->comm->transport->stripe_bytes)
        return move_stripes(move, from, to);
    sley_status st = SLEY_OK;
    while (st == SLEY_OK && from < to) {
        struct sley_rows rows = sley_copy_rows_at(copy, from, to);
        st = move_rows(move, &rows);
        from += sley_rows_bytes(&rows);
    }
    return st;
}

sley_status sley_move_part(const struct sley_move *move, int64_t from, int64_t to)
{
    static const char *const names[] = {
        [SLEY_MOVE_GET] = "get", [SLEY_MOVE_PUT] = "put", [SLEY_MOVE_ADD] = "put_add"};
    int64_t traced_ns = sley_trace_start();
    if (traced_ns == 0)
        return move_part(move, from, to);
    sley_status st = move_part(move, from, to);
    sley_trace_add(&(struct sley_trace_event){move->region->comm->first_rank,
                                              0,
                                              "transfer",
                                              names[move->kind],
                                              traced_ns,
                                              {{"peer", move->peer}, {"bytes", to - from}}});
    return st;
}

static __attribute__((noinline)) sley_status check_and_run(const sley_window *window,
                                                           enum sley_move_kind kind,
                                                           const sley_tensor *dst,
                                                           const sley_tensor *src, int peer)
{
    struct sley_move move;
    sley_status st = check_in_full(&move, window, kind, dst, src, peer);
    return st == SLEY_OK ? sley_move_run(&move) : st;
}

sley_status sley_move_now(const sley_window *window, enum sley_move_kind kind,
                          const sley_tensor *dst, const sley_tensor *src, int peer)
{
    sley_status st = sley_window_check(window);
    if (st != SLEY_OK)
        return st;
    if (!sley_window_has_rank(window, peer))
        return sley_window_fail_rank(window, peer, "peer");
    /* Nothing takes the address of this one, so it stays in registers. */
    struct sley_move dense;
    if (!sley_region_is_direct(&window->region, peer) || sley_trace_start() != 0 ||
        !accept_dense(&dense, window, kind, dst, src, peer) ||
        dense.copy.bytes >= SLEY_STREAMED_BYTES)
        return check_and_run(window, kind, dst, src, peer);
    if (kind == SLEY_MOVE_ADD)
        return move_run(&dense, dense.copy.dst, dense.copy.src, dense.copy.bytes);
    memcpy(dense.copy.dst, dense.copy.src, dense.copy.bytes);
    return SLEY_OK;
}
