#include "batch.h"

#include <string.h>

int batch_holders(const struct batch *batch)
{
    return batch->ranks / batch->tensor_ranks;
}

int batch_slots(const struct batch *batch, int holder, int *experts)
{
    if (batch->table_slots > 0) {
        memcpy(experts, batch->table[holder], sizeof batch->table[holder]);
        return batch->table_slots;
    }
    int sharers = batch->shared_ranks / batch->tensor_ranks;
    if (holder < sharers) {
        experts[0] = batch->experts + holder * batch->shared_experts / sharers;
        return 1;
    }
    int takers = batch_holders(batch) - sharers;
    int first = 0;
    int count = 0;
    for (int expert = 0; expert < batch->experts; expert++) {
        first += expert % takers < holder - sharers;
        count += expert % takers == holder - sharers;
    }
    for (int i = 0; i < count; i++)
        experts[i] = first + i;
    for (int i = 0; sharers == 0 && i < batch->shared_experts; i++)
        experts[count++] = batch->experts + i;
    return count;
}

int batch_holder(const struct batch *batch, int rank, int expert)
{
    int own = rank / batch->tensor_ranks;
    int copies[MAX_TEST_RANKS];
    int count = 0;
    for (int holder = 0; holder < batch_holders(batch); holder++) {
        int experts[MAX_TEST_SLOTS];
        for (int slot = batch_slots(batch, holder, experts) - 1; slot >= 0; slot--) {
            if (experts[slot] == expert && holder == own)
                return own;
            if (experts[slot] == expert)
                copies[count++] = holder;
        }
    }
    return count > 0 ? copies[own % count] : -1;
}

struct batch batch_plain(const sley_comm *comm, int tokens, int top_k, int width)
{
    struct batch batch = {.ranks = sley_comm_size(comm),
                          .experts = 4 * sley_comm_size(comm),
                          .tensor_ranks = 1,
                          .top_k = top_k,
                          .width = width,
                          .weighted = true,
                          .dtype = SLEY_BF16,
                          .y_dtype = SLEY_BF16,
                          .index_dtype = SLEY_I32};
    for (int rank = 0; rank < batch.ranks; rank++)
        batch.tokens[rank] = tokens;
    return batch;
}

static int below(uint64_t *state, int limit)
{
    return (int)random_between(state, 0, limit - 1);
}

/* Each expert gets a copy on one or two holders, and slots are left empty between them. */
static void draw_table(struct batch *batch, uint64_t *state)
{
    int used[MAX_TEST_RANKS] = {0};
    memset(batch->table, -1, sizeof batch->table);
    for (int expert = batch->experts + batch->shared_experts - 1; expert >= 0; expert--) {
        int first = below(state, batch_holders(batch));
        int second = below(state, batch_holders(batch));
        used[first] += below(state, 2);
        batch->table[first][used[first]++] = expert;
        if (second != first && below(state, 2))
            batch->table[second][used[second]++] = expert;
    }
    for (int holder = 0; holder < batch_holders(batch); holder++)
        batch->table_slots = used[holder] > batch->table_slots ? used[holder] : batch->table_slots;
}

static void draw_placement(struct batch *batch, uint64_t *state)
{
    batch->experts = 1 + below(state, 20);
    batch->shared_experts = below(state, 3);
    do
        batch->tensor_ranks = below(state, 2) ? 1 : 1 + below(state, batch->ranks);
    while (batch->ranks % batch->tensor_ranks != 0);
    int spare = batch_holders(batch) - batch->shared_experts;
    if (below(state, 3) == 0)
        draw_table(batch, state);
    else if (batch->shared_experts > 0 && spare > 0 && below(state, 2))
        batch->shared_ranks = (batch->shared_experts + below(state, spare)) * batch->tensor_ranks;
}

struct batch batch_draw(const sley_comm *comm, uint64_t seed)
{
    static const sley_dtype dtypes[] = {SLEY_BF16, SLEY_BF16, SLEY_F16, SLEY_F32};
    uint64_t state = seed;
    struct batch batch = {.seed = seed, .ranks = sley_comm_size(comm)};
    draw_placement(&batch, &state);
    batch.top_k = below(&state, 7);
    batch.width = 1 + below(&state, below(&state, 4) ? 40 : 300);
    int most = below(&state, 8) ? 12 : 6000 / (batch.width + 20);
    for (int rank = 0; rank < batch.ranks; rank++)
        batch.tokens[rank] = below(&state, 4) ? below(&state, most + 1) : 0;
    batch.routing = (enum routing)below(&state, ROUTINGS);
    batch.masked = below(&state, 2);
    batch.weighted = below(&state, 4);
    batch.quantized = below(&state, 3) == 0;
    batch.int8_rows = batch.quantized && below(&state, 2);
    batch.dtype = dtypes[below(&state, 4)];
    batch.y_dtype = dtypes[below(&state, 4)];
    batch.index_dtype = below(&state, 2) ? SLEY_I32 : SLEY_I64;
    batch.gap = below(&state, 3);
    batch.on_stream = below(&state, 3) == 0;
    batch.route_first = below(&state, 3) == 0;
    return batch;
}

enum purpose {
    FOR_X,
    FOR_ID,
    FOR_MASK,
    FOR_WEIGHT,
    FOR_RESULT
};

static uint64_t state_of(const struct batch *batch, enum purpose purpose, int rank, int token,
                         int index)
{
    uint64_t state = batch->seed;
    state = random_bits(&state) + ((uint64_t)purpose << 60 | (uint64_t)rank << 48 |
                                   (uint64_t)token << 16 | (uint64_t)index);
    return random_bits(&state);
}

bool batch_is_active(const struct batch *batch, int rank, int token)
{
    return !batch->masked || state_of(batch, FOR_MASK, rank, token, 0) % 4 != 0;
}

int batch_id(const struct batch *batch, int rank, int token, int choice)
{
    uint64_t state = state_of(batch, FOR_ID, rank, token, choice);
    if (!batch_is_active(batch, rank, token))
        return SLEY_NO_EXPERT;
    if (choice >= batch->top_k)
        return batch->experts + choice - batch->top_k;
    if (batch->routing == ONE_EXPERT)
        return batch->experts - 1;
    return batch->routing == SOME_NONE && below(&state, 3) == 0 ? SLEY_NO_EXPERT
                                                                : below(&state, batch->experts);
}

float batch_next_value(uint64_t *state)
{
    return (float)((int)(random_bits(state) & 255) - 128) / 64;
}

float batch_weight(const struct batch *batch, int rank, int token, int choice)
{
    uint64_t state = state_of(batch, FOR_WEIGHT, rank, token, choice);
    return batch->weighted && choice < batch->top_k ? (float)random_real(&state) : 1;
}

uint64_t batch_result_state(const struct batch *batch, const int origin[3], int shard)
{
    return state_of(batch, FOR_RESULT, origin[0], origin[1], origin[2] * MAX_TEST_RANKS + shard);
}

uint64_t batch_x_state(const struct batch *batch, int rank, int token)
{
    return state_of(batch, FOR_X, rank, token, 0);
}
