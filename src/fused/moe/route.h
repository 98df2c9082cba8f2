/* A sley_moe_route: both ends of one batch's journey, as this rank sees them.
 *
 * A token has a fixed number of *legs*: one for each choice and shared expert, times each shard. A
 * leg that is used is an *arrival* at the rank where it ends, and gets a row there. */
#ifndef SLEY_FUSED_MOE_ROUTE_H
#define SLEY_FUSED_MOE_ROUTE_H

#include "fused/moe/placement.h"

struct sley_moe_leg {
    int32_t rank; /* -1 if it is not used */
    int32_t row;  /* if that is this rank; or else its place in the list for that rank */
};

struct sley_moe_arrival {
    int32_t token;
    uint16_t leg, slot;
};

/* Memory that only grows. */
struct sley_moe_store {
    void *data;
    size_t bytes;
};

struct sley_moe_peer {
    int64_t first, count; /* the arrivals from it, which are in the order of tokens and legs */
    int64_t begin, end;   /* those of them that the current round concerns */
    int64_t list, listed; /* while routing: where the list for it starts, and its arrivals */
};

struct sley_moe_route {
    atomic_int users; /* the caller, and queued calls */
    sley_moe *moe;
    _Atomic int64_t rows;        /* -1 while it is empty, when nothing below has a meaning */
    uint64_t origin;             /* the number of the call that filled it in */
    int64_t tokens, most_tokens; /* of this rank, and of any */
    int top_k, legs_a_token;
    struct sley_moe_store legs;     /* [tokens][legs_a_token] */
    struct sley_moe_store lists;    /* what routing sends */
    struct sley_moe_store arrivals; /* [rows], by rank */
    struct sley_moe_store row_of;   /* int32 [rows], for each arrival */
    int32_t *slot_ends;             /* the row after each local expert's last */
    struct sley_moe_peer peers[];
};

/* Make room for `count` elements. What the store held is lost if it grows. */
sley_status sley_moe_store_reserve(struct sley_moe_store *store, int64_t count, size_t size);

static inline struct sley_moe_leg *sley_moe_legs_of(const sley_moe_route *route, int64_t token)
{
    return (struct sley_moe_leg *)route->legs.data + token * route->legs_a_token;
}

/* Refuse a route that is null or has outlived its communicator. */
sley_status sley_moe_route_check(const sley_moe_route *route);

/* Refuse a route that is empty, or has other tokens than the rows of `view`, if that is given. */
sley_status sley_moe_route_check_filled(const sley_moe_route *route, const sley_tensor *view,
                                        const char *name);

/* The stamp of a call that moves rows of `width` x `dtype` along the route as it is. */
struct sley_stamp sley_moe_route_stamp(const sley_moe_route *route, enum sley_call_kind kind,
                                       sley_dtype dtype, int64_t width);

typedef sley_status sley_moe_call_fn(sley_moe_route *route, const void *operands, bool cancelled);

/* Run `fn` in the communicator's turn: now, or later with a copy of the operands. */
sley_status sley_moe_route_submit(sley_moe_route *route, sley_moe_call_fn *fn, const void *operands,
                                  size_t bytes, sley_stream *stream);

#endif
