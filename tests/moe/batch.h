/* A batch of every rank, all of which each can work out from a seed. */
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

int batch_holders(const struct batch *batch);

/* Write the experts in a holder's slots, and return their number. */
int batch_slots(const struct batch *batch, int holder, int *experts);

/* The holder that a token of `rank` goes to for `expert`, or -1. */
int batch_holder(const struct batch *batch, int rank, int expert);

/* Choices from top_k on are the shared experts. */
bool batch_is_active(const struct batch *batch, int rank, int token);
int batch_id(const struct batch *batch, int rank, int token, int choice);
float batch_weight(const struct batch *batch, int rank, int token, int choice);

/* A token, and an expert's result for it, are the values that follow from a state: multiples of
 * 1/64 up to 2, which every type holds exactly. */
uint64_t batch_x_state(const struct batch *batch, int rank, int token);
uint64_t batch_result_state(const struct batch *batch, const int origin[3], int shard);
float batch_next_value(uint64_t *state);

#endif
