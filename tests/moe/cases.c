/* Faults that leave the communicator usable, and what a route can do after its dispatch. */
#include "trip.h"

#include <stdio.h>
#include <string.h>

#define RANKS 3

static void on_ranks(void **state)
{
    run_threads(RANKS, NULL, *(rank_fn **)*state, NULL);
}

static void check_untouched(const sley_tensor *rows)
{
    for (int64_t i = 0; i < rows->shape[0] * rows->shape[1]; i++)
        CHECK(((uint16_t *)rows->data)[i] == 0xffff);
}

static void too_small_an_output_tells_every_rank_the_rows_needed(sley_comm *comm, void *arg)
{
    (void)arg;
    /* One round, and then several. */
    for (int width = 4; width <= 4000; width *= 1000) {
        struct batch batch = batch_plain(comm, 150, 1, width);
        batch.routing = ONE_EXPERT;
        struct trip *trip = trip_create(comm, &batch);
        sley_tensor short_rows = trip->rows;
        short_rows.shape[0] -= trip->rank == 2;
        sley_moe_dispatch_args args = trip->dispatch;
        args.rows = &short_rows;
        CHECK_FAILS(sley_moe_dispatch(trip->route, &args, NULL), SLEY_EINVAL,
                    "rank 2 needs 450 rows, but its output has room for 449");
        CHECK(error_blames(1, 2));
        CHECK(sley_moe_route_rows(trip->route) == trip->row_count);
        CHECK(((int32_t *)trip->counts.data)[3] == trip->row_count);
        check_untouched(&trip->rows);
        trip->dispatch.ids = NULL;
        trip_run(trip);
        trip_destroy(trip);
    }
}

static void try_bad_id(struct trip *trip, int64_t id)
{
    int64_t *place = (int64_t *)trip->ids.data + 7;
    int64_t good = *place;
    char message[128];
    snprintf(message, sizeof message,
             "token 3 of rank %d chooses expert %lld, but the experts are 0 to 11",
             trip->rank == 2 ? 2 : 1, (long long)id);
    *place = trip->rank > 0 ? id : good;
    CHECK_FAILS(sley_moe_dispatch(trip->route, &trip->dispatch, NULL), SLEY_EINVAL, message);
    CHECK(error_blames(2, 1, 2));
    CHECK(sley_moe_route_rows(trip->route) == -1);
    check_untouched(&trip->rows);
    *place = good;
}

static void an_id_out_of_range_tells_every_rank(sley_comm *comm, void *arg)
{
    (void)arg;
    struct batch batch = batch_plain(comm, 5, 2, 8);
    batch.index_dtype = SLEY_I64;
    batch.shared_experts = 1; /* which is number 12, and cannot be chosen */
    struct trip *trip = trip_create(comm, &batch);
    const int64_t ids[] = {12, -2, INT64_C(1) << 32, INT64_MAX, INT64_MIN};
    for (size_t i = 0; i < sizeof ids / sizeof ids[0]; i++)
        try_bad_id(trip, ids[i]);
    CHECK_FAILS(sley_moe_combine(trip->route, &trip->combine, NULL), SLEY_EINVAL, "route is empty");
    trip_run(trip);
    trip_destroy(trip);
}

static void experts_move_with_their_table(sley_comm *comm, void *arg)
{
    (void)arg;
    struct batch batch = batch_plain(comm, 9, 2, 8);
    batch.experts = RANKS;
    batch.table_slots = 1;
    for (int turn = 0; turn < RANKS; turn++) {
        for (int holder = 0; holder < RANKS; holder++)
            batch.table[holder][0] = (holder + turn) % RANKS;
        batch_run(comm, &batch);
    }
    batch.table[0][0] = SLEY_NO_EXPERT; /* it was expert 2 */
    struct trip *trip = trip_create(comm, &batch);
    CHECK_FAILS(sley_moe_dispatch(trip->route, &trip->dispatch, NULL), SLEY_EINVAL,
                "chooses expert 2, which no rank holds");
    trip_destroy(trip);
}

static void routes_may_be_in_flight_together(sley_comm *comm, void *arg)
{
    (void)arg;
    struct batch batches[2] = {batch_draw(comm, 1), batch_draw(comm, 2)};
    struct trip *trips[2] = {trip_create(comm, &batches[0]), trip_create(comm, &batches[1])};
    CHECK_OK(sley_group_start());
    for (int i = 0; i < 2; i++)
        CHECK_OK(sley_moe_dispatch(trips[i]->route, &trips[i]->dispatch, NULL));
    for (int i = 1; i >= 0; i--)
        CHECK_OK(sley_moe_combine(trips[i]->route, &trips[i]->combine, NULL));
    CHECK_OK(sley_group_end());
    for (int i = 0; i < 2; i++) {
        trip_check_rows(trips[i]);
        trip_check_y(trips[i]);
        trip_destroy(trips[i]);
    }
}

/* As a backward pass does: each row learns its weight, and sends a number back to its choice. */
static void a_route_carries_rows_of_any_width(sley_comm *comm, void *arg)
{
    (void)arg;
    struct batch batch = batch_plain(comm, 6, 2, 8);
    struct trip *trip = trip_create(comm, &batch);
    trip_run(trip);
    float there[RANKS * 6 * 2][2] = {0};
    float back[6][2] = {0};
    sley_tensor rows = sley_matrix(there, SLEY_F32, RANKS * 6 * 2, 2);
    sley_tensor y = sley_matrix(back, SLEY_F32, 6, 2);
    sley_moe_dispatch_args dispatch = {sizeof dispatch, &rows, .x = &trip->weights};
    CHECK_OK(sley_moe_dispatch(trip->route, &dispatch, NULL));
    for (int64_t row = 0; row < trip->row_count; row++)
        there[row][1 - trip->expected[row][2]] = 0;
    CHECK_OK(sley_moe_combine(
        trip->route, &(sley_moe_combine_args){sizeof(sley_moe_combine_args), &y, .rows = &rows},
        NULL));
    for (int i = 0; i < 6 * 2; i++)
        CHECK(back[i / 2][i % 2] == ((float *)trip->weights.data)[i]);
    trip_destroy(trip);
}

static void check_norm(sley_comm *comm, const struct batch *batch)
{
    struct trip *fused = trip_create(comm, batch);
    struct trip *apart = trip_create(comm, batch);
    size_t bytes = (size_t)(fused->y.shape[0] * batch->width) * sizeof(uint16_t);
    trip_run(fused);
    trip_run(apart);
    sley_norm norm = {sizeof norm, &apart->x, .residual = &apart->x};
    CHECK_OK(sley_rms_norm(comm, &apart->y, &apart->y, &norm, NULL));
    CHECK(memcmp(fused->y.data, apart->y.data, bytes) != 0);
    norm.residual = norm.residual_out = &fused->x;
    fused->combine.norm = &norm;
    CHECK_OK(sley_moe_combine(fused->route, &fused->combine, NULL));
    CHECK(memcmp(fused->y.data, apart->y.data, bytes) == 0);
    CHECK(memcmp(fused->x.data, apart->x.data, bytes) == 0);
    trip_destroy(fused);
    trip_destroy(apart);
}

static void a_norm_gives_the_bits_of_the_two_steps(sley_comm *comm, void *arg)
{
    (void)arg;
    struct batch batch = batch_plain(comm, 20, 3, 200);
    batch.masked = true;
    check_norm(comm, &batch);
    batch = batch_plain(comm, 1, 100, 2500); /* which is cut into strips */
    check_norm(comm, &batch);
}

#define CASE(fn)                                                                                   \
    {                                                                                              \
#fn, on_ranks, .initial_state = &(rank_fn *)                                               \
        {                                                                                          \
            fn                                                                                     \
        }                                                                                          \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(too_small_an_output_tells_every_rank_the_rows_needed),
        CASE(an_id_out_of_range_tells_every_rank),
        CASE(experts_move_with_their_table),
        CASE(routes_may_be_in_flight_together),
        CASE(a_route_carries_rows_of_any_width),
        CASE(a_norm_gives_the_bits_of_the_two_steps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
