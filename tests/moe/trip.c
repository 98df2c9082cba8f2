#include "trip.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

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
        store_real(row, dtype, i, batch_next_value(&state));
}

/* Counts the rows, and lists them if there is a place to. */
static void expect_rows(struct trip *trip)
{
    const struct batch *batch = trip->batch;
    int holder = trip->rank / batch->tensor_ranks;
    int experts[MAX_TEST_SLOTS];
    int slots = batch_slots(batch, holder, experts);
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
    sley_tensor table =
        sley_matrix(batch->table, SLEY_I32, batch_holders(batch), batch->table_slots);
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
    int slots = batch_slots(batch, trip->rank / batch->tensor_ranks, wanted);
    CHECK(sley_moe_local_experts(trip->moe, got, MAX_TEST_SLOTS, trip->rank) == slots);
    CHECK(memcmp(got, wanted, (size_t)slots * sizeof *got) == 0);
    return slots;
}

static void fill_token(const struct trip *trip, int token)
{
    const struct batch *batch = trip->batch;
    bool active = batch_is_active(batch, trip->rank, token);
    fill_row(row_in(&trip->x, token), batch->dtype, batch->width,
             batch_x_state(batch, trip->rank, token));
    *(bool *)row_in(&trip->mask, token) = active;
    for (int choice = 0; choice < batch->top_k; choice++) {
        int id = active ? batch_id(batch, trip->rank, token, choice) : INT32_MIN;
        if (batch->index_dtype == SLEY_I32)
            ((int32_t *)row_in(&trip->ids, token))[choice] = id;
        else
            ((int64_t *)row_in(&trip->ids, token))[choice] = id;
        ((float *)row_in(&trip->weights, token))[choice] =
            batch_weight(batch, trip->rank, token, choice);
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
                 batch_result_state(batch, trip->expected[row], trip->rank % batch->tensor_ranks));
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
    const uint64_t start = batch_x_state(batch, trip->expected[row][0], trip->expected[row][1]);
    uint64_t state = start;
    float peak = 0;
    for (int i = 0; batch->quantized && i < batch->width; i++)
        peak = fmaxf(peak, fabsf(batch_next_value(&state)));
    float scale = peak / 127;
    if (batch->int8_rows)
        check_element(&trip->scales, row, 0, scale);
    state = start;
    for (int i = 0; i < batch->width; i++) {
        float value = batch_next_value(&state);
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
        float weight = batch_weight(batch, rank, token, choice);
        for (int shard = 0; shard < batch->tensor_ranks; shard++, first = false) {
            uint64_t state = batch_result_state(batch, (int[]){rank, token, choice}, shard);
            for (int i = 0; i < batch->width; i++) {
                float product = weight * batch_next_value(&state);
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
