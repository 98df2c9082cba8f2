/* Stamps, and the flight record that keeps a rank's latest ones.
 *
 * The rank writes its own record, and anyone who can map the segment may read it, even while the
 * rank is stopped. docs/architecture.md gives the layout, which SLEY_CONTROL_VERSION covers. */
#ifndef SLEY_COMM_FLIGHT_H
#define SLEY_COMM_FLIGHT_H

#include "base/util.h"

#include <sley/core.h>

#include <stdatomic.h>

#define SLEY_FLIGHT_DEPTH 16
#define SLEY_STAMP_WORDS 5

/* These numbers are stored, so they are permanent. */
enum sley_call_kind {
    SLEY_CALL_BARRIER = 1,
    SLEY_CALL_ALLREDUCE = 2,
    SLEY_CALL_GMM_ALLREDUCE = 3,
    SLEY_CALL_WINDOW_CREATE = 4,
    SLEY_CALL_WINDOW_DESTROY = 5,
    SLEY_CALL_SPLIT = 6,
    SLEY_CALL_DUPLICATE = 7,
    SLEY_CALL_FINALIZE = 8,
    SLEY_CALL_REDUCE = 9,
    SLEY_CALL_BROADCAST = 10,
    SLEY_CALL_ALLGATHER = 11,
    SLEY_CALL_ALLGATHERV = 12,
    SLEY_CALL_REDUCE_SCATTER = 13,
    SLEY_CALL_REDUCE_SCATTERV = 14,
    SLEY_CALL_ALLTOALL = 15,
    SLEY_CALL_ALLTOALLV = 16,
    SLEY_CALL_GATHER = 17,
    SLEY_CALL_SCATTER = 18,
    SLEY_CALL_GMM_REDUCE_SCATTER = 19,
    SLEY_CALL_ALLGATHER_MATMUL = 20,
    SLEY_CALL_ALLREDUCE_NORM = 21,
    SLEY_CALL_MOE_DISPATCH = 30,
    SLEY_CALL_MOE_COMBINE = 31,
    SLEY_CALL_GROW = 40,
    SLEY_CALL_UNNAMED = 50, /* refused by a front end */
    SLEY_CALL_ATTACH_CUDA = 60
};

/* All that the ranks of a collective must agree on. Members that do not apply are zero. */
struct sley_stamp {
    uint8_t kind;
    uint8_t refused; /* 1 if this rank took no part; then only `kind` is set */
    uint8_t dtype, out_dtype;
    uint32_t op;
    int32_t root;
    uint32_t groups;
    uint64_t count;  /* elements; a matmul's rows; a window's bytes */
    uint64_t width;  /* N of a matmul's first group; the planner's choice for an allreduce */
    uint64_t detail; /* a hash of the groups' shapes or the ranks' counts; a window's number */
};

_Static_assert(sizeof(struct sley_stamp) == SLEY_STAMP_WORDS * 8, "a stamp has no padding");

struct sley_flight {
    /* Operations are numbered from 1. */
    _Alignas(SLEY_APART) _Atomic uint64_t entered;
    _Atomic uint64_t finished; /* the rank has sent all that it owed for this one */
    /* When it last polled in a slow wait, and for whom: it is then not itself the hold-up. */
    _Atomic int64_t polled_ns;
    _Atomic int64_t awaited;
    _Atomic uint64_t endless; /* the latest operation in which it waited with no deadline */
    atomic_bool in_messages;  /* that wait is for a send or receive, and is not over */
    struct sley_flight_entry {
        _Alignas(SLEY_LINE) _Atomic uint64_t number; /* a sequence lock: 0 while being written */
        _Atomic int64_t entered_ns;                  /* CLOCK_MONOTONIC_COARSE */
        _Atomic uint64_t stamp[SLEY_STAMP_WORDS];
    } ring[SLEY_FLIGHT_DEPTH];
    /* Why it refused operation `refusal_number`, which is a sequence lock as above. */
    _Atomic uint64_t refusal_number;
    _Atomic char refusal[248];
};

/* Record the rank's next operation. Returns a hash of its number and stamp. */
uint32_t sley_flight_enter(struct sley_flight *flight, const struct sley_stamp *stamp);

/* Record that the rank takes no part in its next operation. */
void sley_flight_refuse(struct sley_flight *flight, enum sley_call_kind kind, const char *reason);

/* Read the stamp of operation `number`, if the ring has it. */
bool sley_flight_stamp(const struct sley_flight *flight, uint64_t number, struct sley_stamp *stamp);

/* A static name, such as "allreduce". */
const char *sley_call_name(enum sley_call_kind kind);

/* Append operation `number` in words: "allreduce(1024 x fp32, sum)". */
void sley_flight_describe(char *text, size_t size, const struct sley_flight *flight,
                          uint64_t number);

#endif
