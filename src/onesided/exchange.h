/* The bounded staging through which collectives and fused operators pass their data.
 *
 * A rank fills an outbox and posts it with one signal. A peer with a pointer to it then reads it
 * in place; for any other, the post first puts that peer's part into an inbox there. Either way
 * the reader just awaits a pointer, so each algorithm is written once.
 *
 * There are two lanes. Partials go out on the first, usually a piece for each owner; results come
 * back on the second. Each lane numbers its steps from 1 across all operations, and turns through
 * three slots. Nobody acknowledges a read, because an algorithm that keeps to these rules cannot
 * overwrite a slot that is still in use:
 *
 *  - Every operation hears from every rank, if only through another, on at least one step.
 *  - It fills partial step s only when it has heard from every rank on partial step s - 2, and on
 *    the result step that answers partial step s - 3, if those are its own.
 *  - It fills a result step only when it has heard from every rank on the partial step which that
 *    answers, and a rank posts partial step s only after reading the answer to s - 3. */
#ifndef SLEY_ONESIDED_EXCHANGE_H
#define SLEY_ONESIDED_EXCHANGE_H

#include "comm/call.h"
#include "kernel/reduce.h"
#include "onesided/layout.h"
#include "onesided/region.h"

/* A post of this many bytes or fewer travels in the cache line of its flag. */
#define SLEY_EXCHANGE_INLINE 56

#define SLEY_TO_ALL (-1)

enum sley_lane {
    SLEY_LANE_PARTIALS,
    SLEY_LANE_RESULTS,
    SLEY_LANES
};

struct sley_exchange {
    struct sley_part part;
    struct sley_region flags, bulk;
    atomic_bool reserved; /* the bulk */
    int64_t capacity;     /* of a partial slot, in bytes; the same on all ranks */
    int64_t piece;        /* of a result slot, and the most that one rank may get from a post */
    uint64_t steps[SLEY_LANES]; /* taken by earlier operations; each adds its own when it ends */
    struct sley_subtrees subtrees;
};

/* One step on a lane. All ranks describe it alike. */
struct sley_step {
    enum sley_lane lane;
    uint64_t number;
    bool in_line; /* the data, if any, is at most SLEY_EXCHANGE_INLINE bytes */
    /* Zero if every reader gets the outbox from its start. Otherwise rank r gets the piece that
     * starts at r * share, which is a multiple of SLEY_LINE unless the step is in line. */
    int64_t share;
};

/* Where the exchange's staging ends in the segment. */
int64_t sley_exchange_end(const sley_comm *comm);

/* The rank's exchange. With `bulk`, it is also ready for steps that are not in line. Peers take no
 * part. */
sley_status sley_exchange_get(sley_comm *comm, struct sley_exchange **exchange, bool bulk);

/* The share that spreads `bytes`, at most the capacity, evenly over the ranks. */
static inline int64_t sley_exchange_share(const struct sley_exchange *exchange, int64_t bytes)
{
    return sley_round_up(sley_div_up(bytes, exchange->flags.comm->size), SLEY_APART);
}

/* The length of `rank`'s piece of `bytes`. The last ranks' may be short or empty. */
static inline int64_t sley_exchange_piece(int64_t bytes, int64_t share, int rank)
{
    return sley_max(0, sley_min(share, bytes - rank * share));
}

void *sley_exchange_outbox(const struct sley_exchange *exchange, const struct sley_step *step);

/* Post the first `bytes` of the outbox to rank `to`, or to all. */
sley_status sley_exchange_post(const struct sley_exchange *exchange, const struct sley_call *call,
                               const struct sley_step *step, int64_t bytes, int to);

/* Wait for the post of rank `from`, and point `data` at what it has for this rank. `since_ns` is
 * as for sley_call_await(). */
sley_status sley_exchange_await(const struct sley_exchange *exchange, const struct sley_call *call,
                                const struct sley_step *step, int from, const void **data,
                                int64_t *since_ns);

/* The same for every rank, this one too. `data`, if not null, has an entry for each. */
sley_status sley_exchange_await_all(const struct sley_exchange *exchange,
                                    const struct sley_call *call, const struct sley_step *step,
                                    const void **data);

/* The next two pairs are a post to all and its wait, in forms that spare the links between hosts.
 * The waits are for steps that were posted so. */

/* Some of a post, in bytes from its start. */
struct sley_portion {
    int64_t begin, end;
};

/* For a step with no share. Each other host receives it once, and its ranks read it in place.
 * `wanted`, if not null, has for each host all that its ranks will read, and only that is sent. */
sley_status sley_exchange_publish(const struct sley_exchange *exchange,
                                  const struct sley_call *call, const struct sley_step *step,
                                  int64_t bytes, const struct sley_portion *wanted);
sley_status sley_exchange_await_published(const struct sley_exchange *exchange,
                                          const struct sley_call *call,
                                          const struct sley_step *step, int from, const void **data,
                                          int64_t *since_ns);

/* For fp32 partial sums with a share. A host adds up its subtrees before it sends them, so across
 * hosts this waits for the other ranks of its host to post too. The wait gives `*count` terms that
 * make up the sum of this rank's piece. */
sley_status sley_exchange_post_sums(const struct sley_exchange *exchange,
                                    const struct sley_call *call, const struct sley_step *step,
                                    int64_t bytes);
sley_status sley_exchange_await_sums(const struct sley_exchange *exchange,
                                     const struct sley_call *call, const struct sley_step *step,
                                     struct sley_term *terms, int *count);

/* Return once every rank has reached this point of the call, and its earlier puts have landed. */
sley_status sley_exchange_sync(const struct sley_call *call);

#endif
