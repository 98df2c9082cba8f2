#include "batch.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static int holders_of(const struct batch *batch)
{
    return batch->ranks / batch->tensor_ranks;
}

/* The default placement, as the header describes it. Returns the number of slots. */
static int slots_of(const struct batch *batch, int holder, int *experts)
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
    int takers = holders_of(batch) - sharers;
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
    for (int holder = 0; holder < holders_of(batch); holder++) {
        int experts[MAX_TEST_SLOTS];
        for (int slot = slots_of(batch, holder, experts) - 1; slot >= 0; slot--) {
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
        int first = below(state, holders_of(batch));
        int second = below(state, holders_of(batch));
        used[first] += below(state, 2);
        batch->table[first][used[first]++] = expert;
        if (second != first && below(state, 2))
            batch->table[second][used[second]++] = expert;
    }
    for (int holder = 0; holder < holders_of(batch); holder++)
        batch->table_slots = used[holder] > batch->table_slots ? used[holder] : batch->table_slots;
}

static void draw_placement(struct batch *batch, uint64_t *state)
{
    batch->experts = 1 + below(state, 20);
    batch->shared_experts = below(state, 3);
    do
        batch->tensor_ranks = below(state, 2) ? 1 : 1 + below(state, batch->ranks);
    while (batch->ranks % batch->tensor_ranks != 0);
    int spare = holders_of(batch) - batch->shared_experts;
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

static bool is_active(const struct batch *batch, int rank, int token)
{
    return !batch->masked || state_of(batch, FOR_MASK, rank, token, 0) % 4 != 0;
}

int batch_id(const struct batch *batch, int rank, int token, int choice)
{
    uint64_t state = state_of(batch, FOR_ID, rank, token, choice);
    if (!is_active(batch, rank, token))
        return SLEY_NO_EXPERT;
    if (choice >= batch->top_k)
        return batch->experts + choice - batch->top_k;
    if (batch->routing == ONE_EXPERT)
        return batch->experts - 1;
    return batch->routing == SOME_NONE && below(&state, 3) == 0 ? SLEY_NO_EXPERT
                                                                : below(&state, batch->experts);
}

/* Multiples of 1/64 below 2, which every type holds exactly. */
static float next_value(uint64_t *state)
{
    return (float)((int)(random_bits(state) & 255) - 128) / 64;
}

static float weight_of(const struct batch *batch, int rank, int token, int choice)
{
    uint64_t state = state_of(batch, FOR_WEIGHT, rank, token, choice);
    return batch->weighted && choice < batch->top_k ? (float)random_real(&state) : 1;
}

static uint64_t result_state(const struct batch *batch, const int origin[3], int shard)
{
    return state_of(batch, FOR_RESULT, origin[0], origin[1], origin[2] * MAX_TEST_RANKS + shard);
}

static size_t bytes_of(const sley_tensor *view)
{
    return (size_t)(view->shape[0] * view->stride[0]) * sley_dtype_size(view->dtype);
}

/* A vector if `columns` is negative. Memory that nothing has written is all ones. */
static sley_tensor view_create(sley_dtype dtype, int64_t rows, int64_t columns, int gap)
{
    sley_tensor view =
        columns < 0 ? sley_vector(NULL, dtype, rows) : sley_matrix(NULL, dtype, rows, columns);
    view.stride[0] += gap;
    if (bytes_of(&view) > 0)
        view.data = memset(guarded_alloc(bytes_of(&view)), 0xff, bytes_of(&view));
    return view;
}

static void *row_in(const sley_tensor *view, int64_t row)
{
    return (char *)view->data + row * view->stride[0] * (int64_t)sley_dtype_size(view->dtype);
}

static int64_t index_at(const sley_tensor *view, int64_t row, int column)
{
    const void *at = row_in(view, row);
    return view->dtype == SLEY_I32 ? ((const int32_t *)at)[column] : ((const int64_t *)at)[column];
}

static void fill_row(void *row, sley_dtype dtype, int width, uint64_t state)
{
    for (int i = 0; i < width; i++)
        store_real(row, dtype, i, next_value(&state));
}

/* Counts the rows, and lists them if there is a place to. */
static void expect_rows(struct trip *trip)
{
    const struct batch *batch = trip->batch;
    int holder = trip->rank / batch->tensor_ranks;
    int experts[MAX_TEST_SLOTS];
    int slots = slots_of(batch, holder, experts);
    trip->row_count = 0;
    for (int slot = 0; slot < slots; slot++) {
        int64_t before = trip->row_count;
        for (int rank = 0; experts[slot] >= 0 && rank < batch->ranks; rank++) {
            int tokens =
                batch_holder(batch, rank, experts[slot]) == holder ? batch->tokens[rank] : 0;
            int choices = batch->top_k + batch->shared_experts;
            for (int i = 0; i < tokens * choices; i++) {
                if (batch_id(batch, rank, i / choices, i % choices) != experts[slot])
                    continue;
                if (trip->expected)
                    memcpy(trip->expected[trip->row_count], (int[]){rank, i / choices, i % choices},
                           sizeof *trip->expected);
                trip->row_count++;
            }
        }
        trip->expected_counts[slot] = (int)(trip->row_count - before);
    }
}

/* Returns the rank's number of slots. */
static int make_handles(struct trip *trip)
{
    const struct batch *batch = trip->batch;
    sley_tensor table = sley_matrix(batch->table, SLEY_I32, holders_of(batch), batch->table_slots);
    table.stride[0] = MAX_TEST_SLOTS;
    sley_moe_desc desc = {.size = sizeof desc,
                          .experts = batch->experts,
                          .shared_experts = batch->shared_experts,
                          .tensor_ranks = batch->tensor_ranks,
                          .placement = batch->table_slots > 0 ? &table : NULL,
                          .shared_ranks = batch->shared_ranks};
    CHECK_OK(sley_moe_create(&trip->moe, trip->comm, &desc));
    CHECK_OK(sley_moe_route_create(&trip->route, trip->moe));
    int wanted[MAX_TEST_SLOTS];
    int got[MAX_TEST_SLOTS];
    int slots = slots_of(batch, trip->rank / batch->tensor_ranks, wanted);
    CHECK(sley_moe_local_experts(trip->moe, trip->rank, got, MAX_TEST_SLOTS) == slots);
    CHECK(memcmp(got, wanted, (size_t)slots * sizeof *got) == 0);
    return slots;
}

static void fill_token(const struct trip *trip, int token)
{
    const struct batch *batch = trip->batch;
    bool active = is_active(batch, trip->rank, token);
    fill_row(row_in(&trip->x, token), batch->dtype, batch->width,
             state_of(batch, FOR_X, trip->rank, token, 0));
    *(bool *)row_in(&trip->mask, token) = active;
    for (int choice = 0; choice < batch->top_k; choice++) {
        int id = active ? batch_id(batch, trip->rank, token, choice) : INT32_MIN;
        if (batch->index_dtype == SLEY_I32)
            ((int32_t *)row_in(&trip->ids, token))[choice] = id;
        else
            ((int64_t *)row_in(&trip->ids, token))[choice] = id;
        ((float *)row_in(&trip->weights, token))[choice] =
            weight_of(batch, trip->rank, token, choice);
    }
}

static void make_views(struct trip *trip, int slots)
{
    const struct batch *batch = trip->batch;
    int tokens = batch->tokens[trip->rank];
    int64_t rows = trip->row_count;
    int gap = batch->gap;
    trip->x = view_create(batch->dtype, tokens, batch->width, gap);
    trip->ids = view_create(batch->index_dtype, tokens, batch->top_k, gap);
    trip->mask = view_create(SLEY_BOOL, tokens, -1, gap);
    trip->weights = view_create(SLEY_F32, tokens, batch->top_k, gap);
    trip->rows = view_create(batch->int8_rows ? SLEY_I8 : batch->dtype, rows, batch->width, gap);
    trip->scales = view_create(SLEY_F32, rows, -1, gap);
    trip->counts = view_create(batch->index_dtype, slots, -1, gap);
    trip->origins = view_create(batch->index_dtype, rows, 3, gap);
    trip->results = view_create(batch->dtype, rows, batch->width, gap);
    trip->y = view_create(batch->y_dtype, tokens, batch->width, gap);
    for (int token = 0; token < tokens; token++)
        fill_token(trip, token);
    for (int64_t row = 0; row < rows; row++)
        fill_row(row_in(&trip->results, row), batch->dtype, batch->width,
                 result_state(batch, trip->expected[row], trip->rank % batch->tensor_ranks));
}

struct trip *trip_create(sley_comm *comm, const struct batch *batch)
{
    struct trip *trip = calloc(1, sizeof *trip);
    CHECK(trip);
    *trip = (struct trip){batch, comm, .rank = sley_comm_rank(comm)};
    expect_rows(trip);
    trip->expected = calloc((size_t)trip->row_count + 1, sizeof *trip->expected);
    CHECK(trip->expected);
    expect_rows(trip);
    make_views(trip, make_handles(trip));
    trip->dispatch =
        (sley_moe_dispatch_args){.size = sizeof trip->dispatch,
                                 .rows = &trip->rows,
                                 .scales = batch->int8_rows ? &trip->scales : NULL,
                                 .counts = &trip->counts,
                                 .origins = &trip->origins,
                                 .x = &trip->x,
                                 .ids = &trip->ids,
                                 .mask = batch->masked ? &trip->mask : NULL,
                                 .quantization = batch->quantized ? SLEY_MOE_INT8 : SLEY_MOE_EXACT};
    trip->combine = (sley_moe_combine_args){.size = sizeof trip->combine,
                                            .y = &trip->y,
                                            .rows = &trip->results,
                                            .weights = batch->weighted ? &trip->weights : NULL};
    return trip;
}

void trip_destroy(struct trip *trip)
{
    const sley_tensor *views[] = {&trip->x,       &trip->ids,    &trip->mask,   &trip->weights,
                                  &trip->rows,    &trip->scales, &trip->counts, &trip->origins,
                                  &trip->results, &trip->y};
    for (size_t i = 0; i < sizeof views / sizeof views[0]; i++) {
        if (views[i]->data)
            guarded_free(views[i]->data, bytes_of(views[i]));
    }
    sley_moe_destroy(trip->moe);
    sley_moe_route_destroy(trip->route);
    free(trip->expected);
    free(trip);
}

static void check_element(const sley_tensor *view, int64_t row, int column, float value)
{
    char wanted[sizeof(float)];
    size_t size = sley_dtype_size(view->dtype);
    store_real(wanted, view->dtype, 0, value);
    CHECK(memcmp((char *)row_in(view, row) + column * size, wanted, size) == 0);
}

static void check_gap(const sley_tensor *view, int64_t row)
{
    int64_t size = (int64_t)sley_dtype_size(view->dtype);
    for (int64_t at = view->shape[1] * size; at < view->stride[0] * size; at++)
        CHECK(((uint8_t *)row_in(view, row))[at] == 0xff);
}

static void check_row(const struct trip *trip, int64_t row)
{
    const struct batch *batch = trip->batch;
    const uint64_t start =
        state_of(batch, FOR_X, trip->expected[row][0], trip->expected[row][1], 0);
    uint64_t state = start;
    float peak = 0;
    for (int i = 0; batch->quantized && i < batch->width; i++)
        peak = fmaxf(peak, fabsf(next_value(&state)));
    float scale = peak / 127;
    if (batch->int8_rows)
        check_element(&trip->scales, row, 0, scale);
    state = start;
    for (int i = 0; i < batch->width; i++) {
        float value = next_value(&state);
        int level = peak > 0 ? (int)lrintf(value / scale) : 0;
        if (batch->int8_rows)
            CHECK(((int8_t *)row_in(&trip->rows, row))[i] == level);
        else
            check_element(&trip->rows, row, i, batch->quantized ? (float)level * scale : value);
    }
    check_gap(&trip->rows, row);
}

void trip_check_rows(const struct trip *trip)
{
    CHECK(sley_moe_route_rows(trip->route) == trip->row_count);
    for (int slot = 0; slot < trip->counts.shape[0]; slot++)
        CHECK(index_at(&trip->counts, slot, 0) == trip->expected_counts[slot]);
    for (int64_t row = 0; row < trip->row_count; row++) {
        for (int i = 0; i < 3; i++)
            CHECK(index_at(&trip->origins, row, i) == trip->expected[row][i]);
        check_row(trip, row);
    }
}

static void sum_token(float *sums, const struct batch *batch, int rank, int token)
{
    bool first = true;
    memset(sums, 0, (size_t)batch->width * sizeof *sums);
    for (int choice = 0; choice < batch->top_k + batch->shared_experts; choice++) {
        if (batch_id(batch, rank, token, choice) == SLEY_NO_EXPERT)
            continue;
        float weight = weight_of(batch, rank, token, choice);
        for (int shard = 0; shard < batch->tensor_ranks; shard++, first = false) {
            uint64_t state = result_state(batch, (int[]){rank, token, choice}, shard);
            for (int i = 0; i < batch->width; i++) {
                float product = weight * next_value(&state);
                sums[i] = first ? product : sums[i] + product;
            }
        }
    }
}

void trip_check_y(const struct trip *trip)
{
    float *sums = malloc((size_t)trip->batch->width * sizeof *sums);
    CHECK(sums);
    for (int token = 0; token < trip->y.shape[0]; token++) {
        sum_token(sums, trip->batch, trip->rank, token);
        for (int i = 0; i < trip->batch->width; i++)
            check_element(&trip->y, token, i, sums[i]);
        check_gap(&trip->y, token);
    }
    free(sums);
}

void trip_run(struct trip *trip)
{
    sley_stream *stream = NULL;
    if (trip->batch->on_stream)
        CHECK_OK(sley_stream_create(&stream, NULL));
    sley_moe_dispatch_args args = trip->dispatch;
    if (trip->batch->route_first) {
        sley_moe_dispatch_args routing = {
            .size = sizeof routing, .ids = args.ids, .mask = args.mask};
        CHECK_OK(sley_moe_dispatch(trip->route, &routing, stream));
        args.ids = args.mask = NULL;
    }
    CHECK_OK(sley_moe_dispatch(trip->route, &args, stream));
    CHECK_OK(sley_moe_combine(trip->route, &trip->combine, stream));
    if (stream)
        CHECK_OK(sley_stream_wait(stream, SLEY_TIMEOUT_DEFAULT));
    sley_stream_destroy(stream);
    trip_check_rows(trip);
    trip_check_y(trip);
}

void batch_run(sley_comm *comm, const struct batch *batch)
{
    struct trip *trip = trip_create(comm, batch);
    trip_run(trip);
    trip_destroy(trip);
}
