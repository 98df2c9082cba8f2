/* Once a route has seen a batch, others like it allocate nothing, and staging stays bounded. */
#include "trip.h"

#include "support/allocations.h"

static void run_many(sley_comm *comm, void *arg)
{
    (void)arg;
    struct batch batch = batch_plain(comm, 1000, 4, 1024); /* 16 MB of rows */
    batch.dtype = SLEY_F32;
    struct trip *first = trip_create(comm, &batch);
    struct batch other = batch;
    other.seed++;
    struct trip *later = trip_create(comm, &other);
    sley_stream *stream = NULL;
    CHECK_OK(sley_stream_create(&stream, NULL));
    long before = allocations;
    CHECK_OK(sley_moe_dispatch(later->route, &first->dispatch, NULL));
    CHECK(allocations > before);

    before = allocations;
    for (int i = 0; i < 2; i++) {
        CHECK_OK(sley_moe_dispatch(later->route, &later->dispatch, i ? stream : NULL));
        CHECK_OK(sley_moe_combine(later->route, &later->combine, i ? stream : NULL));
    }
    CHECK_OK(sley_stream_wait(stream, SLEY_TIMEOUT_DEFAULT));
    CHECK(allocations == before);
    CHECK(shared_kib() < 8 * 1024);

    trip_check_rows(later);
    trip_check_y(later);
    sley_stream_destroy(stream);
    trip_destroy(first);
    trip_destroy(later);
}

static void later_batches_need_no_more_memory(void **state)
{
    (void)state;
    run_processes(2, &(sley_comm_options){.size = sizeof(sley_comm_options), .threads = 2},
                  run_many, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(later_batches_need_no_more_memory)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
