/* Counts past 2^31 and offsets past 2^32. Only a few pages of each input are ever written. */
#include "support/ranks.h"

#include <sys/mman.h>

#define PAST_2_31 (((size_t)1 << 31) + 5)
#define PAST_2_32 (((size_t)1 << 32) + 3)
#define MARK_EVERY 100000007

static uint8_t *map(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

/* Marks go back from the last byte. */
static void set_marks(uint8_t *data, size_t count, int base)
{
    for (size_t i = 0; i * MARK_EVERY < count; i++)
        data[count - 1 - i * MARK_EVERY] = (uint8_t)(base + i);
}

static void check_marks(const uint8_t *data, size_t count, int base, int step)
{
    for (size_t i = 0; i * MARK_EVERY < count; i++)
        CHECK(data[count - 1 - i * MARK_EVERY] == (uint8_t)(base + step * i));
}

/* Only rank 0 receives much, so the test needs one buffer of real memory. */
static void move_much(sley_comm *comm, void *arg)
{
    (void)arg;
    int rank = sley_comm_rank(comm);
    uint8_t *data = map(PAST_2_32 + 2);
    set_marks(data, PAST_2_31, 1 + rank);
    CHECK_OK(sley_reduce(comm, data, data, PAST_2_31, SLEY_U8, SLEY_SUM, 0, NULL));
    if (rank == 0) {
        check_marks(data, PAST_2_31, 3, 2);
        CHECK_OK(sley_recv(comm, data, PAST_2_31, SLEY_U8, 1, 0, NULL));
    } else {
        CHECK_OK(sley_send(comm, data, PAST_2_31, SLEY_U8, 0, 0, NULL));
    }
    check_marks(data, PAST_2_31, 2, 1);

    size_t half = PAST_2_31 / 2;
    set_marks(data + rank * half, half, 50 + rank);
    CHECK_OK(sley_gather(comm, data, data + rank * half, half, SLEY_U8, 0, NULL));
    check_marks(data + half, half, 51, 1);

    const uint8_t sent[] = {(uint8_t)(10 + rank), (uint8_t)(20 + rank)};
    const size_t ones[] = {1, 1};
    CHECK_OK(sley_alltoallv(comm, data, ones, (size_t[]){PAST_2_32 + 1, PAST_2_32}, sent, ones,
                            NULL, SLEY_U8, NULL));
    CHECK(data[PAST_2_32 + 1] == 10 + 10 * rank && data[PAST_2_32] == 11 + 10 * rank);
    munmap(data, PAST_2_32 + 2);
}

static void test_past_32_bits(void **state)
{
    (void)state;
    run_processes(2, NULL, move_much, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_past_32_bits)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
