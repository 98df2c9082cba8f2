/* Registration and the pointer check. */
#include "comm/common.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define CHECKING OPTIONS(.check_pointers = SLEY_ON)

static size_t page;

static char *map_pages(size_t count)
{
    char *pages =
        mmap(NULL, count * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(pages != MAP_FAILED);
    return pages;
}

static sley_status sum_bytes(sley_comm *comm, void *dst, const void *src, size_t bytes)
{
    return sley_allreduce(comm, dst, src, bytes, SLEY_U8, SLEY_SUM, NULL);
}

static void pass_bad_pointers(sley_comm *comm, void *arg)
{
    (void)arg;
    char *good = map_pages(2);
    char *read_only = map_pages(2);
    char *guarded = map_pages(2);
    CHECK(mprotect(read_only + page, page, PROT_READ) == 0);
    CHECK(mprotect(guarded + page, page, PROT_NONE) == 0);
    int file = memfd_create("short", 0);
    CHECK(ftruncate(file, (off_t)page) == 0);
    char *past_the_end = mmap(NULL, 2 * page, PROT_READ, MAP_SHARED, file, 0);

    CHECK_FAILS(sum_bytes(comm, good, (void *)64, 8), SLEY_EINVAL, "src is not mapped at byte 0");
    CHECK_FAILS(sum_bytes(comm, read_only + page - 3, good, 8), SLEY_EINVAL,
                "dst is read-only at byte 3");
    CHECK_FAILS(sum_bytes(comm, good, guarded, page + 1), SLEY_EINVAL, "src is not readable");
    CHECK_FAILS(sley_allgather(comm, read_only, good, page, SLEY_U8, NULL), SLEY_EINVAL,
                "dst is read-only");
    CHECK_OK(sum_bytes(comm, good, read_only, 2 * page));
    CHECK_OK(sum_bytes(comm, guarded, guarded, page));
    CHECK_OK(sum_bytes(comm, NULL, NULL, 0));
    if (madvise(good, page, 22) == 0) /* MADV_POPULATE_READ: older kernels cannot tell */
        CHECK_FAILS(sum_bytes(comm, good, past_the_end, 2 * page), SLEY_EINVAL, "nothing behind");

    sley_gmm_plan *plan = plan_of(comm, &(float){1});
    CHECK_FAILS(run_plan(plan, (float *)(read_only + page), (float *)good), SLEY_EINVAL,
                "y is read-only");
    CHECK_FAILS(run_plan(plan, (float *)good, (float *)64), SLEY_EINVAL, "x is not mapped");
    sley_gmm_plan_destroy(plan);

    bool mine_is_bad = sley_comm_rank(comm) == 1;
    CHECK_FAILS(sum_bytes(comm, mine_is_bad ? (void *)64 : good, good, 8),
                mine_is_bad ? SLEY_EINVAL : SLEY_EPEER, "dst is not mapped");
}

static void a_bad_pointer_is_an_error(void **state)
{
    (void)state;
    run_processes(2, CHECKING, pass_bad_pointers, NULL);
}

static void pass_a_view_with_gaps(sley_comm *comm, void *arg)
{
    (void)arg;
    char *rows = map_pages(5);
    CHECK(mprotect(rows + page, page, PROT_NONE) == 0);
    sley_tensor weight = {.data = rows,
                          .dtype = SLEY_F32,
                          .ndim = 2,
                          .shape = {3, 4},
                          .stride = {(int64_t)(2 * page / sizeof(float)), 1}};
    sley_gmm_desc desc = {.size = sizeof desc, .groups = 1, .weight = &weight};
    sley_gmm_plan *plan = NULL;
    CHECK_OK(sley_gmm_plan_create(&plan, comm, &desc));
    sley_gmm_plan_destroy(plan);
    CHECK(mprotect(rows + 4 * page, page, PROT_NONE) == 0);
    CHECK_FAILS(sley_gmm_plan_create(&plan, comm, &desc), SLEY_EINVAL, "weight is not readable");
}

static void only_the_elements_of_a_view_count(void **state)
{
    (void)state;
    run_processes(1, CHECKING, pass_a_view_with_gaps, NULL);
}

static long page_faults(void)
{
    struct rusage usage;
    CHECK(getrusage(RUSAGE_THREAD, &usage) == 0);
    return usage.ru_minflt;
}

static void registering_brings_in_the_pages(void **state)
{
    (void)state;
    const size_t pages = 400;
    char *data = map_pages(pages);
    if (madvise(data, page, 22) != 0 || madvise(data, page, -1) == 0)
        skip(); /* no MADV_POPULATE_READ before Linux 5.14, and qemu-user ignores advice */
    sley_comm *comm = NULL;
    CHECK_OK(sley_comm_init_all(&comm, 1, NULL));
    data[page] = 7;
    CHECK_OK(sley_comm_register(comm, data, pages * page, SLEY_ACCESS_READ_WRITE));
    assert_int_equal(data[page], 7);
    long before = page_faults();
    memset(data, 1, pages * page);
    assert_in_range(page_faults() - before, 0, pages / 10);

    CHECK(mprotect(data, page, PROT_READ) == 0);
    CHECK_OK(sley_comm_deregister(comm, data, pages * page, SLEY_ACCESS_READ_WRITE));
    CHECK_FAILS(sley_comm_register(comm, data, 8, SLEY_ACCESS_READ_WRITE), SLEY_EINVAL,
                "read-only");
    CHECK_FAILS(sley_comm_register(comm, data, SIZE_MAX, SLEY_ACCESS_READ), SLEY_EINVAL, "the end");
    CHECK_FAILS(sley_comm_register(comm, data, 8, (sley_access)2), SLEY_EINVAL, "access is 2");
    CHECK_FAILS(sley_comm_deregister(comm, data, 8, SLEY_ACCESS_READ), SLEY_EINVAL,
                "not registered");
    sley_comm_destroy(comm);
}

#define SPAN 24

/* How often each range of the first SPAN bytes is registered: [access][start][end]. */
typedef int tally[2][SPAN][SPAN + 1];

static bool is_covered(tally counts, sley_access access, int start, int end)
{
    for (int low = 0; low <= start; low++) {
        for (int high = end; high <= SPAN; high++) {
            if (counts[access][low][high] + counts[SLEY_ACCESS_READ_WRITE][low][high] > 0)
                return true;
        }
    }
    return false;
}

/* While the page is closed, a registration succeeds only if it never reaches the kernel. */
static void the_cache_agrees_with_a_plain_table(void **state)
{
    (void)state;
    static tally counts;
    char *data = map_pages(1);
    sley_comm *comm = NULL;
    CHECK_OK(sley_comm_init_all(&comm, 1, NULL));
    uint32_t random = 1;
    for (int step = 0; step < 3000; step++) {
        random = random * 1664525 + 1013904223;
        sley_access access = random >> 31;
        int start = (int)(random >> 8 & 255) % (SPAN - 3);
        int end = start + 1 + (int)(random >> 16 & 255) % 4;
        int *count = &counts[access][start][end];
        if (step / 500 % 2 == 1 || (random >> 24 & 7) > 2) {
            CHECK((sley_comm_deregister(comm, data + start, end - start, access) == SLEY_OK) ==
                  (*count > 0));
            *count -= *count > 0;
        } else {
            bool open = random >> 27 & 1;
            bool expected = open || is_covered(counts, access, start, end);
            CHECK(mprotect(data, page, open ? PROT_READ | PROT_WRITE : PROT_NONE) == 0);
            CHECK((sley_comm_register(comm, data + start, end - start, access) == SLEY_OK) ==
                  expected);
            *count += expected;
        }
        int bytes = 0;
        for (int i = 0; i < SPAN; i++)
            bytes += is_covered(counts, SLEY_ACCESS_READ, i, i + 1);
        CHECK(info_of(comm).registered_bytes == bytes);
    }
    sley_comm_destroy(comm);
}

int main(void)
{
    page = (size_t)sysconf(_SC_PAGESIZE);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_bad_pointer_is_an_error),
        cmocka_unit_test(only_the_elements_of_a_view_count),
        cmocka_unit_test(registering_brings_in_the_pages),
        cmocka_unit_test(the_cache_agrees_with_a_plain_table),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
