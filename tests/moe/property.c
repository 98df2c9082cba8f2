/* Random placements, routings, types and sizes against the model, and the batches that take many
 * rounds. The model knows nothing of hosts, threads or kernels, so neither do the bits. */
#include "trip.h"

#include <stdlib.h>

/* The smallest, so that modest batches take many rounds. */
#define STAGING_BYTES (384 * 1024)

static int seeds = 30;

static void on_ranks(int ranks, int threads, rank_fn *fn)
{
    sley_comm_options options = {sizeof options, .threads = threads,
                                 .staging_bytes = STAGING_BYTES};
    run_threads(ranks, &options, fn, NULL);
}

static void draw_batches(sley_comm *comm, void *arg)
{
    (void)arg;
    for (int seed = 0; seed < seeds; seed++) {
        struct batch batch =
            batch_draw(comm, (uint64_t)seed * 100 + (uint64_t)sley_comm_size(comm));
        batch_run(comm, &batch);
    }
}

static void random_batches_match_the_model(void **state)
{
    (void)state;
    static const int worlds[] = {1, 2, 3, 4, 6, 8};
    for (size_t i = 0; i < sizeof worlds / sizeof worlds[0]; i++)
        on_ranks(worlds[i], worlds[i] < 4 ? 2 : 1, draw_batches);
}

static void one_expert(sley_comm *comm, void *arg)
{
    (void)arg;
    struct batch batch = batch_plain(comm, 2304, 2, 5);
    batch.routing = ONE_EXPERT;
    batch_run(comm, &batch);
}

static void all_tokens_may_go_to_one_expert(void **state)
{
    (void)state;
    on_ranks(4, 1, one_expert);
}

/* Even the lists of routing take several rounds. */
static void many_tokens(sley_comm *comm, void *arg)
{
    (void)arg;
    struct batch batch = batch_plain(comm, 7, 4, 1);
    batch.experts = 3;
    batch.tokens[1] = 70000;
    batch_run(comm, &batch);
}

static void a_batch_streams_through_the_staging(void **state)
{
    (void)state;
    on_ranks(3, 2, many_tokens);
}

static void wide_rows(sley_comm *comm, void *arg)
{
    (void)arg;
    struct batch batch = batch_plain(comm, 1, 1, STAGING_BYTES + 77);
    batch.routing = ONE_EXPERT;
    batch.dtype = batch.y_dtype = SLEY_F32;
    batch.tokens[0] = 2;
    batch.tokens[2] = 0;
    batch_run(comm, &batch);
    batch.quantized = true;
    batch_run(comm, &batch);
}

static void a_row_may_be_wider_than_the_staging(void **state)
{
    (void)state;
    on_ranks(3, 2, wide_rows);
}

static void hardly_any_tokens(sley_comm *comm, void *arg)
{
    (void)arg;
    struct batch batch = batch_plain(comm, 0, 2, 8);
    struct trip *none = trip_create(comm, &batch);
    struct batch lone = batch;
    lone.tokens[1] = 1;
    struct trip *one = trip_create(comm, &lone);
    for (int i = 0; i < 10 * seeds; i++)
        trip_run(i % 3 ? one : none);
    trip_destroy(none);
    trip_destroy(one);
}

static void ranks_may_have_no_tokens(void **state)
{
    (void)state;
    on_ranks(4, 1, hardly_any_tokens);
}

static void small_batch(sley_comm *comm, void *arg)
{
    (void)arg;
    struct batch batch = batch_plain(comm, 3, 8, 16);
    batch.experts = 50;
    batch_run(comm, &batch);
}

static void there_may_be_many_ranks(void **state)
{
    (void)state;
    on_ranks(seeds < 10 ? 9 : MAX_TEST_RANKS, 1, small_batch);
}

/* The argument is the number of seeds. */
int main(int argc, char **argv)
{
    if (argc > 1)
        seeds = (int)strtol(argv[1], NULL, 10);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_batches_match_the_model),
        cmocka_unit_test(all_tokens_may_go_to_one_expert),
        cmocka_unit_test(a_batch_streams_through_the_staging),
        cmocka_unit_test(a_row_may_be_wider_than_the_staging),
        cmocka_unit_test(ranks_may_have_no_tokens),
        cmocka_unit_test(there_may_be_many_ranks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
