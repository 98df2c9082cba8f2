/* Random shapes, layouts and types against fp64, on thread ranks. */
#include "layer.h"

#define CASES 14

static void run_cases(sley_comm *comm, void *arg)
{
    for (uint64_t i = 0; i < CASES; i++) {
        struct shape shape;
        shape_draw(&shape, *(uint64_t *)arg + i);
        layer_run_and_check(comm, &shape);
    }
}

static void any_number_of_ranks(void **state)
{
    (void)state;
    for (int size = 1; size <= 8; size++)
        run_threads(size, NULL, run_cases, &(uint64_t){size * 1000});
}

static void any_number_of_threads(void **state)
{
    (void)state;
    for (int threads = 2; threads <= 5; threads++) {
        sley_comm_options options = {.size = sizeof options, .threads = threads};
        run_threads(1 + threads % 3, &options, run_cases, &(uint64_t){threads * 100000});
    }
}

/* Enough batches to go round the staging slots, from one call into the next. */
static void run_long(sley_comm *comm, void *arg)
{
    (void)arg;
    struct shape shape;
    shape_uniform(&shape, 3, 301, 2, 1100);
    struct layer *layer = layer_create(comm, &shape);
    for (int i = 0; i < 4; i++) {
        if (i == sley_comm_rank(comm))
            sleep_seconds(0.003);
        CHECK_OK(sley_gmm_run(layer->plan, &layer->args, NULL));
    }
    layer_check(layer);
    layer_destroy(layer);
}

static void output_larger_than_the_staging(void **state)
{
    (void)state;
    run_threads(3, &(sley_comm_options){.size = sizeof(sley_comm_options), .threads = 2}, run_long,
                NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_number_of_ranks),
        cmocka_unit_test(any_number_of_threads),
        cmocka_unit_test(output_larger_than_the_staging),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
