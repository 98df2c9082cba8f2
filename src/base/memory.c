#include "base/memory.h"

#include "base/util.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define HUGE_PAGE ((size_t)2 << 20)

static void *out_of_memory(size_t bytes, const char *what)
{
    sley_fail(SLEY_ENOMEM, "out of memory: %zu bytes needed for %s", bytes, what);
    return NULL;
}

void *sley_alloc(size_t bytes, const char *what)
{
    void *memory = NULL;
    if (posix_memalign(&memory, SLEY_APART, bytes ? bytes : 1) != 0)
        return out_of_memory(bytes, what);
    return memset(memory, 0, bytes);
}

static size_t mapped_bytes(size_t bytes)
{
    size_t unit = bytes >= HUGE_PAGE / 2 ? HUGE_PAGE : (size_t)sysconf(_SC_PAGESIZE);
    return (size_t)sley_round_up(sley_max((int64_t)bytes, 1), (int64_t)unit);
}

void *sley_pages_alloc(size_t bytes, const char *what)
{
    if (bytes > SIZE_MAX / 4)
        return out_of_memory(bytes, what);
    size_t span = mapped_bytes(bytes);
    size_t slack = span >= HUGE_PAGE ? HUGE_PAGE : 0;
    char *base =
        mmap(NULL, span + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base == MAP_FAILED)
        return out_of_memory(bytes, what);
    if (slack == 0)
        return base;
    size_t head = -(uintptr_t)base % HUGE_PAGE;
    if (head > 0)
        munmap(base, head);
    munmap(base + head + span, slack - head);
    madvise(base + head, span, MADV_HUGEPAGE);
    return base + head;
}

void sley_pages_trim(void *pages, size_t bytes, size_t kept)
{
    const size_t span = mapped_bytes(kept);
    const size_t used = (size_t)sley_round_up((int64_t)kept, sysconf(_SC_PAGESIZE));
    if (span < mapped_bytes(bytes))
        munmap((char *)pages + span, mapped_bytes(bytes) - span);
    /* A last huge page is not worth more than an eighth of the whole. */
    if (span - used > used / 8) {
        madvise((char *)pages + used, span - used, MADV_NOHUGEPAGE);
        madvise((char *)pages + used, span - used, MADV_DONTNEED);
    }
}

void sley_pages_free(void *pages, size_t bytes)
{
    if (pages)
        munmap(pages, mapped_bytes(bytes));
}
