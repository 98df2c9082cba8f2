/* Bounded staging for data whose pattern changes with every call, such as tokens on their way to
 * experts.
 *
 * An operation is a number of rounds, on which all ranks agree. In each, a rank writes wherever it
 * likes in that round's slot of any ranks, and then raises one flag. It reads a round once it has
 * every rank's flag, and writes at most one round ahead of that.
 *
 * Rounds are numbered across operations and turn through four slots, so no read is acknowledged: a
 * rank that writes round n has the flags of n - 2, and they were raised after n - 4 was read. */
#ifndef SLEY_ONESIDED_ROUNDS_H
#define SLEY_ONESIDED_ROUNDS_H

#include "comm/call.h"
#include "onesided/region.h"

struct sley_rounds {
    struct sley_part part;
    struct sley_region region;
    struct sley_hosts hosts; /* the groups of ranks that have pointers to each other */
    int64_t slot_bytes;      /* the same on all ranks, and a multiple of SLEY_LINE */
    int64_t board_bytes;     /* likewise; see sley_rounds_board() */
    uint64_t done;           /* by earlier operations */
    /* For each rank on another host, the put that has yet to go, and may grow or join a flag. */
    struct sley_held_put {
        const char *src;
        int64_t offset, bytes;
    } held[];
};

struct sley_rounds_step {
    struct sley_rounds *rounds;
    int64_t index; /* in its operation, from 0 */
    int64_t slot;  /* the offset in each rank's copy */
};

typedef sley_status sley_rounds_fn(void *arg, const struct sley_rounds_step *round);

struct sley_rounds_job {
    /* At least 1. Reading round 0 may change it, alike on all ranks, though not from more than 1 to
     * less than 2. */
    int64_t count;
    bool boards; /* it writes only to boards, so a flag need only reach each host once */
    sley_rounds_fn *write, *read;
    void *arg;
};

/* Where the slots end in the segment, and windows may begin. */
int64_t sley_rounds_end(const sley_comm *comm);

/* Peers take no part. */
sley_status sley_rounds_get(sley_comm *comm, struct sley_rounds **rounds);

sley_status sley_rounds_run(struct sley_rounds *rounds, const struct sley_call *call,
                            const struct sley_rounds_job *job);

/* The slot of a rank on this host. */
static inline char *sley_rounds_slot(const struct sley_rounds_step *round, int rank)
{
    return sley_region_at(&round->rounds->region, rank, round->slot);
}

/* Write to the slot of any rank. `src` stays as it is until the call ends, unless it is in this
 * round's slot. For the job's own thread. */
sley_status sley_rounds_put(const struct sley_rounds_step *round, int rank, int64_t offset,
                            const void *src, int64_t bytes);

/* Of two ranks in one host, each is the only reader of the other's board. */
static inline bool sley_rounds_are_paired(const struct sley_rounds *rounds)
{
    return rounds->region.comm->size == 2 && rounds->hosts.count == 1;
}

/* A slot may instead be cut into boards: every host has one for each rank, which that rank writes
 * and all the host's ranks read. This is the board of `rank` on this host.
 *
 * A pair swaps boards at each turn of the slots. So a rank writes the lines that it last read, and
 * if it claimed them (collective/claim.h), they cross between the cores once, not twice. Boards
 * are not for a communicator's first operation, in which the peer's memory may not be reserved. */
char *sley_rounds_board(const struct sley_rounds_step *round, int rank);

/* Copy part of this rank's own board to the same place of its board on another host. */
sley_status sley_rounds_share(const struct sley_rounds_step *round, int host, int64_t offset,
                              int64_t bytes);

#endif
