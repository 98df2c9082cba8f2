/* The barrier many times over, and with the most ranks that Ascend allows. */
#include "harness.h"
#include "support/values.h"

#include <stdatomic.h>
#include <stdlib.h>

#define SIZE 3
#define BARRIERS 100000

/* Before barrier i a rank's stream writes i on the board, and after it copies the board. Two
 * boards take turns, so that nobody writes one that another may still be reading. */
static void back_to_back(struct rank *rank, void *arg)
{
    int32_t(*boards)[SIZE] = arg;
    int32_t *numbers = malloc(BARRIERS * sizeof *numbers);
    int32_t(*seen)[SIZE] = calloc(BARRIERS, sizeof *seen);
    CHECK(numbers && seen);
    uint64_t seed = (uint64_t)rank->id;
    int32_t everyone[4 + 2 * SIZE];
    elastic_table(everyone, SIZE, (1 << SIZE) - 1);
    for (int i = 0; i < BARRIERS; i++) {
        numbers[i] = i + 1;
        OK(aclrtMemcpyAsync(&boards[i % 2][rank->id], 4, &numbers[i], 4, ACL_MEMCPY_HOST_TO_HOST,
                            rank->stream));
        queue_barrier(rank, i % 7 == 0 ? &(int32_t){500000000} : NULL,
                      i % 5 == 0 ? everyone : NULL);
        OK(aclrtMemcpyAsync(seen[i], sizeof seen[i], boards[i % 2], sizeof seen[i],
                            ACL_MEMCPY_HOST_TO_HOST, rank->stream));
        /* With its queue empty, a rank that sleeps is really late. */
        if (random_between(&seed, 0, 100) == 0) {
            OK(aclrtSynchronizeStream(rank->stream));
            sleep_seconds((double)random_between(&seed, 0, 400) * 1e-6);
        }
    }
    OK(aclrtSynchronizeStream(rank->stream));
    for (int i = 0; i < BARRIERS * SIZE; i++)
        CHECK(seen[i / SIZE][i % SIZE] == i / SIZE + 1);
    free(numbers);
    free(seen);
}

static void nobody_leaves_any_of_100000_barriers_early(void **state)
{
    (void)state;
    int32_t boards[2][SIZE] = {{0}};
    on_threads(SIZE, back_to_back, boards);
}

static void count_arrivals(struct rank *rank, void *arg)
{
    atomic_int *arrivals = arg;
    for (int round = 1; round <= 3; round++) {
        atomic_fetch_add(arrivals, 1);
        OK(barrier(rank, round == 2 ? &(int32_t){500000000} : NULL, NULL));
        CHECK(atomic_load(arrivals) >= round * rank->size);
    }
}

static void with_1024_threads(void **state)
{
    (void)state;
    atomic_int arrivals = 0;
    on_threads(1024, count_arrivals, &arrivals);
    assert_int_equal(arrivals, 3 * 1024);
}

static void with_384_processes(void **state)
{
    (void)state;
    atomic_int *arrivals = shared_zeroes(sizeof *arrivals);
    on_processes(384, count_arrivals, arrivals);
    assert_int_equal(*arrivals, 3 * 384);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(with_384_processes),
        cmocka_unit_test(nobody_leaves_any_of_100000_barriers_early),
        cmocka_unit_test(with_1024_threads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
