/* Both barriers at the largest counts of rounds and ranks. */
#include "rounds.h"

static void many_rounds(void **state)
{
    (void)state;
    run_processes(2, NULL, run_rounds, plan_rounds(100000, false));
    run_processes(3, NULL, run_rounds, plan_rounds(100000, true));
}

static void many_ranks(void **state)
{
    (void)state;
    for (int among = 0; among < 2; among++) {
        run_threads(1024, NULL, run_rounds, plan_rounds(10, among));
        run_processes(384, NULL, run_rounds, plan_rounds(10, among));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(many_rounds), cmocka_unit_test(many_ranks)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
