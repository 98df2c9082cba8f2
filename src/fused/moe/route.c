#include "fused/moe/route.h"

#include "base/memory.h"
#include "comm/group.h"
#include "fused/moe/operands.h"

#include <stdlib.h>

sley_status sley_moe_route_create(sley_moe_route **out, sley_moe *moe)
{
    if (!out || !moe)
        return sley_fail_null(out ? "moe" : "route");
    sley_status st = sley_comm_check_same(moe->comm, moe->comm_serial);
    if (st != SLEY_OK)
        return st;
    const sley_comm *comm = moe->comm;
    sley_moe_route *route = sley_alloc(sizeof *route + comm->size * sizeof route->peers[0] +
                                           sley_moe_slots(moe, comm->rank) * sizeof(int32_t),
                                       "a route");
    if (!route)
        return SLEY_ENOMEM;
    atomic_init(&route->users, 1);
    atomic_init(&route->rows, -1);
    atomic_fetch_add(&moe->users, 1);
    route->moe = moe;
    route->slot_ends = (int32_t *)(route->peers + comm->size);
    *out = route;
    return SLEY_OK;
}

void sley_moe_route_destroy(sley_moe_route *route)
{
    if (!route || atomic_fetch_sub(&route->users, 1) > 1)
        return;
    free(route->legs.data);
    free(route->lists.data);
    free(route->arrivals.data);
    free(route->row_of.data);
    sley_moe_destroy(route->moe);
    free(route);
}

int64_t sley_moe_route_rows(const sley_moe_route *route)
{
    return route ? atomic_load(&route->rows) : -1;
}

sley_status sley_moe_store_reserve(struct sley_moe_store *store, int64_t count, size_t size)
{
    size_t needed = (size_t)count * size;
    if (store->data && needed <= store->bytes)
        return SLEY_OK;
    /* A rank's share varies from batch to batch. With room to spare, that soon stops mattering. */
    size_t bytes = 2 * needed + 4096;
    free(store->data);
    *store = (struct sley_moe_store){sley_alloc(bytes, "a route"), bytes};
    return store->data ? SLEY_OK : SLEY_ENOMEM;
}

sley_status sley_moe_route_check(const sley_moe_route *route)
{
    return route ? sley_comm_check_same(route->moe->comm, route->moe->comm_serial)
                 : sley_fail_null("route");
}

sley_status sley_moe_route_check_filled(const sley_moe_route *route, const sley_tensor *view,
                                        const char *name)
{
    if (sley_moe_route_rows(route) < 0)
        return sley_fail(SLEY_EINVAL, "the route is empty; a dispatch with ids fills it in");
    return sley_operand_check_length(view, name, 0, route->tokens, "the route's tokens");
}

struct sley_stamp sley_moe_route_stamp(const sley_moe_route *route, enum sley_call_kind kind,
                                       sley_dtype dtype, int64_t width)
{
    return (struct sley_stamp){.kind = kind,
                               .dtype = dtype,
                               .root = route->top_k,
                               .groups = route->moe->experts,
                               .count = route->origin,
                               .width = width,
                               .detail = route->moe->hash};
}

struct queued {
    sley_moe_route *route;
    sley_moe_call_fn *fn;
    max_align_t operands[];
};

static sley_status run_queued(sley_comm *comm, void *arg, bool cancelled)
{
    (void)comm;
    struct queued *queued = arg;
    sley_status st = queued->fn(queued->route, queued->operands, cancelled);
    sley_moe_route_destroy(queued->route);
    return st;
}

sley_status sley_moe_route_submit(sley_moe_route *route, sley_moe_call_fn *fn, const void *operands,
                                  size_t bytes, sley_stream *stream)
{
    sley_comm *comm = route->moe->comm;
    if (!stream && !sley_group_is_open()) {
        sley_order_drain(comm);
        return fn(route, operands, false);
    }
    void *payload = NULL;
    sley_status st =
        sley_order_reserve(comm, stream, run_queued, sizeof(struct queued) + bytes, &payload);
    if (st != SLEY_OK)
        return st;
    struct queued *queued = payload;
    atomic_fetch_add(&route->users, 1);
    queued->route = route;
    queued->fn = fn;
    memcpy(queued->operands, operands, bytes);
    sley_order_commit(stream);
    return SLEY_OK;
}
