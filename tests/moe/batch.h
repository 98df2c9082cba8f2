/* A batch of every rank, which each can work out from a seed, and a plain model of what dispatch
 * and combine must make of it. */
#ifndef TEST_MOE_BATCH_H
#define TEST_MOE_BATCH_H

#include "support/ranks.h"
#include "support/values.h"

#define MAX_TEST_RANKS 40
#define MAX_TEST_SLOTS 64

enum routing {
    UNIFORM,
    ONE_EXPERT,
    SOME_NONE, /* a third of the choices are SLEY_NO_EXPERT */
    ROUTINGS
};

struct batch {
    uint64_t seed;
    int ranks, experts, shared_experts, tensor_ranks, shared_ranks;
    int table_slots; /* 0 for the default placement */
    int table[MAX_TEST_RANKS][MAX_TEST_SLOTS];
    int tokens[MAX_TEST_RANKS];
    int top_k, width;
    enum routing routing;
    bool masked, weighted, quantized, int8_rows;
    sley_dtype dtype, y_dtype, index_dtype;
    int gap; /* elements between rows */
    bool on_stream;
    bool route_first; /* in a call of its own */
};

/* Weighted bf16 tokens, the same number on each rank, on 4 experts a rank. */
struct batch batch_plain(const sley_comm *comm, int tokens, int top_k, int width);

struct batch batch_draw(const sley_comm *comm, uint64_t seed);

/* One rank's views and handles for a batch. */
struct trip {
    const struct batch *batch;
    sley_comm *comm;
    int rank;
    sley_moe *moe;
    sley_moe_route *route;
    int64_t row_count;
    int (*expected)[3]; /* each row's rank, token and choice */
    int expected_counts[MAX_TEST_SLOTS];
    sley_tensor x, ids, mask, weights, rows, scales, counts, origins, results, y;
    sley_moe_dispatch_args dispatch;
    sley_moe_combine_args combine;
};

/* Every buffer is just large enough, and ends at an unreadable page. */
struct trip *trip_create(sley_comm *comm, const struct batch *batch);
void trip_destroy(struct trip *trip);

/* Both compare bit for bit. */
void trip_check_rows(const struct trip *trip);
void trip_check_y(const struct trip *trip);

/* Dispatch, combine and check. */
void trip_run(struct trip *trip);

/* All of these in turn. */
void batch_run(sley_comm *comm, const struct batch *batch);

int batch_id(const struct batch *batch, int rank, int token, int choice);

/* The holder that a token of `rank` goes to for `expert`, or -1. */
int batch_holder(const struct batch *batch, int rank, int expert);

#endif
