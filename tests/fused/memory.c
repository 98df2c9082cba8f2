/* A run allocates nothing, and its staging does not grow with the output. */
#include "operator.h"
#include "support/allocations.h"

#define FAMILY_CASES 48

static void run_large(sley_comm *comm, void *arg)
{
    (void)arg;
    struct shape shape;
    shape_uniform(&shape, 2, 2000, 1, 2048); /* 31 MiB of partial sums */
    long before = allocations;
    struct layer *layer = layer_create(comm, &shape);
    CHECK(allocations > before);
    sley_stream *stream = NULL;
    CHECK_OK(sley_stream_create(&stream, NULL));

    before = allocations;
    CHECK_OK(sley_gmm_run(layer->plan, &layer->args, NULL));
    CHECK_OK(sley_gmm_run(layer->plan, &layer->args, stream));
    CHECK_OK(sley_stream_wait(stream, SLEY_TIMEOUT_DEFAULT));
    CHECK(allocations == before);
    CHECK(shared_kib() < 8 * 1024);

    sley_stream_destroy(stream);
    layer_check(layer);
    layer_destroy(layer);
}

static void a_run_needs_no_more_memory(void **state)
{
    (void)state;
    run_processes(2, &(sley_comm_options){.size = sizeof(sley_comm_options), .threads = 2},
                  run_large, NULL);
}

static void run_each_of_the_family(struct operator_rank *ranks, sley_stream *stream)
{
    for (int i = 0; i < FAMILY_CASES; i++)
        CHECK_OK(operator_run(&ranks[i], stream));
}

static void run_family(sley_comm *comm, void *arg)
{
    (void)arg;
    static struct operator_rank ranks[FAMILY_CASES];
    sley_stream *stream = NULL;
    CHECK_OK(sley_stream_create(&stream, NULL));
    for (int i = 0; i < FAMILY_CASES; i++)
        operator_prepare(&ranks[i], comm, operator_draw(i, sley_comm_size(comm)));
    run_each_of_the_family(ranks, NULL); /* calls with no plan take their memory now */

    long before = allocations;
    run_each_of_the_family(ranks, NULL);
    run_each_of_the_family(ranks, stream);
    CHECK_OK(sley_stream_wait(stream, SLEY_TIMEOUT_DEFAULT));
    CHECK(allocations == before);

    sley_stream_destroy(stream);
    for (int i = 0; i < FAMILY_CASES; i++)
        operator_release(&ranks[i]);
}

static void nor_does_the_rest_of_the_family(void **state)
{
    (void)state;
    run_processes(2, NULL, run_family, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_run_needs_no_more_memory),
        cmocka_unit_test(nor_does_the_rest_of_the_family),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
