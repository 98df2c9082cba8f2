/* A run allocates nothing, and its staging does not grow with the output. This program stands in
 * front of the C library's allocators to count their calls, so it cannot run under a sanitizer. */
#include "operator.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FAMILY_CASES 48

#define VISIBLE __attribute__((visibility("default")))

void *__libc_malloc(size_t bytes);
void *__libc_calloc(size_t count, size_t bytes);
void *__libc_memalign(size_t alignment, size_t bytes);

static atomic_long allocations;

VISIBLE void *malloc(size_t bytes)
{
    allocations++;
    return __libc_malloc(bytes);
}

VISIBLE void *calloc(size_t count, size_t bytes)
{
    allocations++;
    return __libc_calloc(count, bytes);
}

VISIBLE int posix_memalign(void **memory, size_t alignment, size_t bytes)
{
    allocations++;
    *memory = __libc_memalign(alignment, bytes);
    return !*memory;
}

VISIBLE void *mmap(void *at, size_t bytes, int protection, int flags, int fd, off_t offset)
{
    allocations++;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the system call returns an address */
    return (void *)syscall(SYS_mmap, at, bytes, protection, flags, fd, offset);
}

static long shared_kib(void)
{
    char line[256];
    long kib = -1;
    FILE *status = fopen("/proc/self/status", "r");
    CHECK(status);
    while (fgets(line, sizeof line, status)) {
        if (strncmp(line, "RssShmem:", 9) == 0)
            kib = strtol(line + 9, NULL, 10);
    }
    fclose(status);
    return kib;
}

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
