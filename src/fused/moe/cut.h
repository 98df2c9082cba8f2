/* How rows are cut into rounds, and a round's work is shared among threads.
 *
 * A round covers the same token numbers on every rank, and each of their rows has a fixed place in
 * the slot. So no routing, however skewed, needs more room than another. If one token's rows are
 * too much for a slot, a round covers a strip of their columns. */
#ifndef SLEY_FUSED_MOE_CUT_H
#define SLEY_FUSED_MOE_CUT_H

#include "fused/moe/route.h"
#include "kernel/token.h"

/* What a token puts in `room` bytes: `rows` of `width` elements, each followed by `extra` bytes. */
struct sley_moe_load {
    int64_t room, rows, width, element_bytes, extra;
};

struct sley_moe_cut {
    int64_t width;
    int64_t tokens, columns; /* in a full round */
    int64_t strips;          /* in a row */
    int64_t pitch;           /* bytes from one row in the slot to the next */
    int64_t rounds;
};

/* The same on all ranks. */
struct sley_moe_cut sley_moe_cut(const sley_moe_route *route, struct sley_moe_load load);

/* What one round covers. */
struct sley_moe_piece {
    int64_t first, end; /* token numbers, of which this rank may have fewer */
    int64_t own_end;
    int64_t column, columns;
};

struct sley_moe_piece sley_moe_piece(const sley_moe_route *route, const struct sley_moe_cut *cut,
                                     int64_t round);

/* Set each peer's `begin` and `end` to its arrivals in a piece, and return how many there are in
 * all. Pieces come in order, from the first. */
int64_t sley_moe_advance(sley_moe_route *route, const struct sley_moe_piece *piece);

/* Does items `thread`, `thread + threads` and so on, of whatever the work is. */
typedef void sley_moe_work_fn(void *arg, int thread, int threads);

/* Run it in the default floating-point mode, on all the rank's threads if `bytes` repay that. */
void sley_moe_share(const sley_moe *moe, int64_t bytes, sley_moe_work_fn *fn, void *arg);

/* Where `thread` starts among a peer's arrivals. Those of different peers start with different
 * threads, since there may be few of each. */
static inline int64_t sley_moe_first_share(const sley_moe_route *route, int rank, int thread,
                                           int threads)
{
    return route->peers[rank].begin + (thread + rank) % threads;
}

/* Add a row to `copies`, and do them once there are enough. The caller does those that are left. */
static inline void sley_moe_hand_over(const sley_comm *comm, struct sley_hand_over *copies,
                                      char *dst, const char *src)
{
    copies->dst[copies->rows] = dst;
    copies->src[copies->rows++] = src;
    if (copies->rows == SLEY_HAND_OVER_ROWS) {
        comm->family->token->hand_over(copies);
        copies->rows = 0;
    }
}

#endif
