#include "support/allocations.h"

#include "support/ranks.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define VISIBLE __attribute__((visibility("default")))

void *__libc_malloc(size_t bytes);
void *__libc_calloc(size_t count, size_t bytes);
void *__libc_memalign(size_t alignment, size_t bytes);

atomic_long allocations;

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

long shared_kib(void)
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
