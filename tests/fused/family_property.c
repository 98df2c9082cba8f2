/* Every operator of the fused family, in random shapes, layouts and types, against fp64. */
#include "operator.h"

#define CASES 16

static void run_cases(sley_comm *comm, void *arg)
{
    sley_stream *stream = NULL;
    CHECK_OK(sley_stream_create(&stream, NULL));
    for (uint64_t seed = *(uint64_t *)arg; seed < *(uint64_t *)arg + CASES; seed++) {
        struct operator_rank self;
        operator_prepare(&self, comm, operator_draw(seed, sley_comm_size(comm)));
        CHECK_OK(operator_run(&self, chance(&self.random, 3) ? stream : NULL));
        CHECK_OK(sley_stream_wait(stream, SLEY_TIMEOUT_DEFAULT));
        operator_check(&self);
        operator_release(&self);
    }
    sley_stream_destroy(stream);
}

static void any_number_of_ranks(void **state)
{
    (void)state;
    for (int size = 1; size <= OPERATOR_RANKS; size++)
        run_threads(size, NULL, run_cases, &(uint64_t){size * 1000});
}

static void any_number_of_threads(void **state)
{
    (void)state;
    for (int threads = 2; threads <= 4; threads++) {
        sley_comm_options options = {.size = sizeof options, .threads = threads};
        run_threads(5 - threads, &options, run_cases, &(uint64_t){threads * 10000});
    }
}

/* With nothing between the calls, a rank that is done early starts on the next one's slots. */
static void run_back_to_back(sley_comm *comm, void *arg)
{
    (void)arg;
    struct operator_rank calls[CASES];
    for (int i = 0; i < CASES; i++)
        operator_prepare(&calls[i], comm, operator_draw(500 + i, sley_comm_size(comm)));
    for (int i = 0; i < CASES; i++)
        CHECK_OK(operator_run(&calls[i], NULL));
    for (int i = 0; i < CASES; i++) {
        operator_check(&calls[i]);
        operator_release(&calls[i]);
    }
}

static void ranks_in_processes(void **state)
{
    (void)state;
    run_processes(3, NULL, run_back_to_back, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_number_of_ranks),
        cmocka_unit_test(any_number_of_threads),
        cmocka_unit_test(ranks_in_processes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
