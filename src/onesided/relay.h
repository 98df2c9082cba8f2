/* The staging of collectives that span hosts.
 *
 * Work goes in rounds, numbered from 1 across all operations. For a round each rank has a slot: a
 * row of flags, and bytes that the algorithm lays out as it likes. Ranks of a host read each
 * other's slots in place; any rank may send into a slot, and sets one of its flags by doing so.
 *
 * Nobody acknowledges a read, because every algorithm keeps to two rules:
 *
 *  - By the end of a round, a rank has heard that every other has begun it, if only through others.
 *  - A rank has at most SLEY_RELAY_STAGES rounds under way.
 *
 * So when a rank begins a round, all have ended the one that is twice that many before it, and
 * twice that many slots are enough. */
#ifndef SLEY_ONESIDED_RELAY_H
#define SLEY_ONESIDED_RELAY_H

#include "comm/call.h"
#include "onesided/layout.h"
#include "onesided/region.h"

#define SLEY_RELAY_STAGES 3
#define SLEY_RELAY_SLOTS (2 * SLEY_RELAY_STAGES)

/* The flags of a slot. */
enum {
    SLEY_FLAG_OFFERED,                                 /* the slot's rank has put its input there */
    SLEY_FLAG_SHARED,                                  /* it has put the result there */
    SLEY_FLAG_RUNGS,                                   /* one for each depth of a ladder */
    SLEY_FLAG_FIRST = SLEY_FLAG_RUNGS + SLEY_MAX_DEPTH /* two for each rank, for any other use */
};

struct sley_relay {
    struct sley_part part;
    struct sley_region region;
    int64_t flag_bytes, slot_bytes;
    uint64_t rounds; /* taken by earlier operations */
    struct sley_subtrees subtrees;
    struct sley_ladder subtree_ladder, host_ladder; /* of this rank's leaders */
    int32_t reserved[SLEY_MAX_RANKS];               /* bytes of each slot of each local rank */
    bool taken[SLEY_RELAY_SLOTS][SLEY_FLAG_FIRST + 2 * SLEY_MAX_RANKS]; /* by a plan's `take` */
};

struct sley_round {
    const struct sley_call *call;
    struct sley_relay *relay;
    uint64_t number;
    int64_t index;    /* in its operation, from 0 */
    int64_t since_ns; /* the waits of a stage share a deadline */
};

/* The most that an algorithm may lay out in a slot. */
int64_t sley_relay_capacity(int ranks);

/* Where the relay ends in the segment. It takes no room in a communicator of one host. */
int64_t sley_relay_end(const sley_comm *comm);

/* The rank's relay. Peers take no part. */
sley_status sley_relay_get(sley_comm *comm, struct sley_relay **relay);

typedef sley_status sley_round_fn(const void *job, struct sley_round *round);

/* Use a parcel from the network where it arrives, and return true; or leave it to land in the slot.
 * It may be just the end of a long one, or be for a round that this rank has not begun. Called on
 * any thread, and holds up the network meanwhile. */
typedef bool sley_take_parcel_fn(const void *job, const struct sley_round *round, int flag,
                                 const void *data, int64_t bytes);

/* An operation: `rounds` that each use the first `bytes` of a slot, and pass through the stages
 * that are not null. A stage works one round behind the stage before it. */
struct sley_relay_plan {
    int64_t rounds, bytes;
    sley_round_fn *stages[SLEY_RELAY_STAGES];
    sley_take_parcel_fn *take; /* optional; parcels that are short, or came too soon, pass it by */
};

sley_status sley_relay_run(struct sley_relay *relay, const struct sley_call *call,
                           const struct sley_relay_plan *plan, const void *job);

/* A place in the slot of a rank of this host. */
char *sley_round_at(const struct sley_round *round, int rank, int64_t offset);

/* Bytes on their way to `offset` in a slot. They are lent until the call ends, or until the
 * receiver is known to have them. */
struct sley_parcel {
    const void *data;
    int64_t offset, bytes;
    bool needed_back; /* instead, the send returns only when they may be overwritten */
};

sley_status sley_round_send(const struct sley_round *round, int to, int flag,
                            struct sley_parcel parcel);

/* Set a flag of this rank's own slot. */
static inline sley_status sley_round_raise(const struct sley_round *round, int flag)
{
    return sley_round_send(round, round->call->comm->rank, flag, (struct sley_parcel){0});
}

/* Wait until `from` has set a flag of the slot of `holder`, which is in this host. */
sley_status sley_round_await(struct sley_round *round, int from, int holder, int flag);

/* After that wait, for this rank's own slot: whether the plan's `take` had the parcel. It answers
 * true once. */
bool sley_round_was_taken(const struct sley_round *round, int flag);

/* Have the network reduce among the hosts, of which this rank speaks for its own, and wait for
 * that. The caller gives the buffers, count, type and op. It uses the flag SLEY_FLAG_FIRST. */
sley_status sley_round_offload(struct sley_round *round, sley_net_reduction reduction);

/* The two parts of a rung: send our half's value, if this rank swaps; and wait for the other
 * half's, which is `bytes` at `offset`, and pass it on. */
sley_status sley_rung_give(const struct sley_round *round, const struct sley_rung *rung,
                           struct sley_parcel ours);
sley_status sley_rung_take(struct sley_round *round, const struct sley_rung *rung, int64_t offset,
                           int64_t bytes);

/* Show every rank `lengths[rank]` bytes of `ours`, and point `blocks[r]` at those of rank r, until
 * this rank's next round. Together they fit a slot. With nulls, this is a barrier.
 *
 * A host's lowest rank speaks for it, and the steps are logarithmic in the hosts. */
sley_status sley_relay_gather(const struct sley_call *call, const void **blocks, const void *ours,
                              const int32_t *lengths);

#endif
