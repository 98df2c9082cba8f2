/* Bad arguments are refused by name. When every rank refuses a call, the next one works. */
#include "trip.h"

static void refuse_desc(sley_comm *comm, sley_moe_desc desc, const char *text)
{
    sley_moe *moe = NULL;
    desc.size = sizeof desc;
    CHECK_FAILS(sley_moe_create(&moe, comm, &desc), SLEY_EINVAL, text);
    CHECK(!moe);
}

static void try_descs(sley_comm *comm, void *arg)
{
    (void)arg;
    refuse_desc(comm, (sley_moe_desc){0}, "experts is 0");
    refuse_desc(comm, (sley_moe_desc){.experts = SLEY_MAX_EXPERTS, 1}, "at most 32768");
    refuse_desc(comm, (sley_moe_desc){.experts = INT64_MAX, INT64_MAX}, "at most 32768");
    refuse_desc(comm, (sley_moe_desc){.experts = 4, .tensor_ranks = 3}, "divide the 2 ranks");
    refuse_desc(comm, (sley_moe_desc){.experts = 4, .shared_ranks = 1}, "shared_experts is 0");
    refuse_desc(comm, (sley_moe_desc){.experts = 4, 1, .shared_ranks = 2}, "below the 2 ranks");
    refuse_desc(comm, (sley_moe_desc){.experts = 4, 2, .shared_ranks = 1}, "at least 2");

    int32_t slots[2][2] = {{0, 1}, {2, 2}};
    sley_tensor table = sley_matrix(slots, SLEY_I32, 2, 2);
    refuse_desc(comm, (sley_moe_desc){.experts = 2, .placement = &table}, "placement[1][0] is 2");
    refuse_desc(comm, (sley_moe_desc){.experts = 3, .placement = &table}, "expert 2 twice");
    slots[1][1] = SLEY_NO_EXPERT;
    refuse_desc(comm, (sley_moe_desc){.experts = 3, 1, .placement = &table}, "shared expert 3");
    refuse_desc(comm, (sley_moe_desc){.experts = 2, 1, .placement = &table, 1}, "both are set");
    table.shape[0] = 1;
    refuse_desc(comm, (sley_moe_desc){.experts = 3, .placement = &table}, "0 of placement is 1");

    int32_t info[8] = {1, 1, 0, 4, 0, -1, 0, -1};
    refuse_desc(comm, (sley_moe_desc){.experts = 4, .elastic_info = info, 7}, "it must be 8");
    refuse_desc(comm, (sley_moe_desc){.experts = 4, .elastic_info = info, 8}, "ranks left, is 1");
    CHECK_FAILS(sley_moe_create(NULL, comm, NULL), SLEY_EINVAL, "moe is null");
    CHECK(sley_moe_local_experts(NULL, NULL, 0, 0) == -1);
}

static void bad_descriptions_are_refused(void **state)
{
    (void)state;
    run_threads(2, NULL, try_descs, NULL);
}

/* With `lvalue` changed for one call. */
#define REFUSED(call, lvalue, value, status, text)                                                 \
    do {                                                                                           \
        __typeof__(lvalue) kept = (lvalue);                                                        \
        (lvalue) = (value);                                                                        \
        CHECK_FAILS(sley_moe_##call(trip->route, &trip->call, NULL), status, text);                \
        (lvalue) = kept;                                                                           \
    } while (0)

static void try_dispatches(struct trip *trip)
{
    REFUSED(dispatch, trip->dispatch.ids, NULL, SLEY_EINVAL, "the route is empty");
    REFUSED(dispatch, trip->dispatch.rows, NULL, SLEY_EINVAL, "rows is null");
    REFUSED(dispatch, trip->dispatch.scales, &trip->scales, SLEY_EINVAL, "scales is given");
    REFUSED(dispatch, trip->dispatch.quantization, 2, SLEY_EINVAL, "quantization is 2");
    REFUSED(dispatch, trip->dispatch.rows, &trip->x, SLEY_EINVAL, "rows overlaps x");
    REFUSED(dispatch, trip->x.memory, SLEY_MEMORY_CUDA, SLEY_EUNSUPPORTED, "x ");
    REFUSED(dispatch, trip->ids.memory, SLEY_MEMORY_CUDA, SLEY_EUNSUPPORTED, "ids ");
    REFUSED(dispatch, trip->x.stride[1], 0, SLEY_EINVAL, "x has stride 0");
    REFUSED(dispatch, trip->x.ndim, 1, SLEY_EINVAL, "x has 1 dimensions");
    REFUSED(dispatch, trip->x.shape[0], 4, SLEY_EINVAL, "dimension 0 of x is 4");
}

static void try_outputs(struct trip *trip)
{
    REFUSED(dispatch, trip->rows.shape[1], 7, SLEY_EINVAL, "dimension 1 of rows is 7");
    REFUSED(dispatch, trip->rows.stride[0], 1, SLEY_EINVAL, "its elements overlap");
    REFUSED(dispatch, trip->rows.dtype, SLEY_F16, SLEY_EINVAL, "x's type, bf16");
    REFUSED(dispatch, trip->ids.dtype, SLEY_F32, SLEY_EINVAL, "must be int32 or int64");
    REFUSED(dispatch, trip->counts.shape[0], 3, SLEY_EINVAL, "this rank's slots, 4");
    REFUSED(dispatch, trip->origins.shape[1], 2, SLEY_EINVAL, "dimension 1 of origins");
    sley_tensor huge = {trip->ids.data, SLEY_I32, 2, .shape = {5, SLEY_MAX_ROWS_PER_TOKEN + 1}};
    REFUSED(dispatch, trip->dispatch.ids, &huge, SLEY_EINVAL, "the most is 1024");
    huge.shape[0] = INT32_MAX;
    huge.shape[1] = 2;
    REFUSED(dispatch, trip->dispatch.ids, &huge, SLEY_EINVAL, "tokens are too many");
}

static void try_combines(struct trip *trip)
{
    REFUSED(combine, trip->combine.y, NULL, SLEY_EINVAL, "y is null");
    REFUSED(combine, trip->y.memory, SLEY_MEMORY_CUDA, SLEY_EUNSUPPORTED, "y ");
    REFUSED(combine, trip->y.dtype, SLEY_I16, SLEY_EINVAL, "y is int16");
    REFUSED(combine, trip->results.shape[0], 1, SLEY_EINVAL, "rows has 1 rows, but the route");
    REFUSED(combine, trip->weights.shape[1], 1, SLEY_EINVAL, "the route's top_k, 2");
    REFUSED(combine, trip->combine.rows, &trip->y, SLEY_EINVAL, "y overlaps rows");
    sley_norm norm = {sizeof norm, .epsilon = -1};
    REFUSED(combine, trip->combine.norm, &norm, SLEY_EINVAL, "epsilon");
    trip->combine.weights = NULL;
    REFUSED(combine, trip->y.shape[0], 4, SLEY_EINVAL, "the route's tokens, 5");
    trip->combine.weights = &trip->weights;
}

static void try_calls(sley_comm *comm, void *arg)
{
    struct batch batch = batch_plain(comm, 5, 2, 8);
    struct trip *trip = trip_create(comm, &batch);
    CHECK_FAILS(sley_moe_dispatch(NULL, &trip->dispatch, NULL), SLEY_EINVAL, "route is null");
    CHECK_FAILS(sley_moe_dispatch(trip->route, NULL, NULL), SLEY_EINVAL, "args is null");
    try_dispatches(trip);
    try_outputs(trip);
    trip_run(trip);
    try_combines(trip);
    trip_run(trip);
    ((struct trip **)arg)[trip->rank] = trip;
}

static void bad_calls_are_refused(void **state)
{
    (void)state;
    struct trip *trips[2];
    run_threads(2, NULL, try_calls, trips);
    for (int rank = 0; rank < 2; rank++) {
        CHECK_FAILS(sley_moe_combine(trips[rank]->route, &trips[rank]->combine, NULL), SLEY_EINVAL,
                    "has been destroyed");
        trip_destroy(trips[rank]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_descriptions_are_refused),
        cmocka_unit_test(bad_calls_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
