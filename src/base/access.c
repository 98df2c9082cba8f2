#include "base/access.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* Newer than some C libraries. A kernel that lacks one answers EINVAL. */
#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

#define HUGE_PAGE ((uintptr_t)2 << 20)

static int advise(uintptr_t low, uintptr_t high, int advice)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): only the kernel uses it */
    return madvise((void *)low, high - low, advice) == 0 ? 0 : errno;
}

static bool advice_is_ignored;

/* qemu-user answers any advice with success. */
__attribute__((constructor)) static void try_nonsense_advice(void)
{
    advice_is_ignored = advise(0, 0, -1) == 0;
}

static sley_status refuse(struct sley_span span, const char *name, const char *what, uintptr_t at)
{
    return sley_fail(SLEY_EINVAL,
                     "%s is %s at byte %" PRIuPTR " of the %" PRIuPTR " from %#" PRIxPTR, name,
                     what, at - span.low, span.high - span.low, span.low);
}

/* The slow way, which every kernel has and which says where the fault is. */
static sley_status check_in_maps(FILE *maps, struct sley_span span, bool write, const char *name)
{
    uintptr_t at = span.low;
    const char *fault = NULL;
    char *line = NULL;
    size_t size = 0;
    while (!fault && at < span.high && getline(&line, &size, maps) > 0) { /* "low-high rwxp ..." */
        char *rest = NULL;
        uintptr_t low = strtoull(line, &rest, 16);
        uintptr_t high = strtoull(rest + 1, &rest, 16);
        if (high <= at)
            continue;
        if (low > at)
            break;
        fault = rest[1] != 'r' ? "not readable" : write && rest[2] != 'w' ? "read-only" : NULL;
        at = fault ? at : high;
    }
    free(line);
    return at >= span.high ? SLEY_OK : refuse(span, name, fault ? fault : "not mapped", at);
}

sley_status sley_access_check(struct sley_span span, bool write, const char *name)
{
    if (span.high < span.low)
        return sley_fail(SLEY_EINVAL, "%s runs past the end of the address space", name);
    uintptr_t start = span.low - span.low % (uintptr_t)sysconf(_SC_PAGESIZE);
    int error = span.low == span.high
                    ? 0
                    : advise(start, span.high, write ? MADV_POPULATE_WRITE : MADV_POPULATE_READ);
    if (error == 0 && !advice_is_ignored)
        return SLEY_OK;
    FILE *maps = fopen("/proc/self/maps", "re");
    sley_status st = maps ? check_in_maps(maps, span, write, name) : SLEY_OK;
    if (maps)
        fclose(maps);
    if (st != SLEY_OK || (error != EFAULT && error != ENOMEM))
        return st;
    return sley_fail(SLEY_EINVAL, "%s has pages with nothing behind them, as past a file's end",
                     name);
}

void sley_access_prefer_huge(struct sley_span span)
{
    uintptr_t low = (span.low + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;
    uintptr_t high = span.high / HUGE_PAGE * HUGE_PAGE;
    if (low >= span.low && low < high && advise(low, high, MADV_HUGEPAGE) == 0)
        advise(low, high, MADV_COLLAPSE);
}
