#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

int sley_rankset_next(const struct sley_rankset *set, int from)
{
    for (int rank = from; rank < SLEY_MAX_RANKS; rank = (rank / 64 + 1) * 64) {
        uint64_t rest = set->words[rank / 64] >> (rank % 64);
        if (rest)
            return rank + __builtin_ctzll(rest);
    }
    return -1;
}

void sley_append(char *text, size_t size, const char *format, ...)
{
    size_t used = strlen(text);
    va_list args;
    va_start(args, format);
    vsnprintf(text + used, size - used, format, args);
    va_end(args);
}

void sley_append_ranks(char *text, size_t size, const struct sley_rankset *set)
{
    int first = sley_rankset_next(set, 0);
    const char *lead = sley_rankset_next(set, first + 1) < 0 ? "rank " : "ranks ";
    while (first >= 0) {
        int last = first;
        while (sley_rankset_next(set, last + 1) == last + 1)
            last++;
        /* A short run reads better spelt out, and a search of the log finds each number. */
        if (last - first < 8)
            last = first;
        sley_append(text, size, "%s%d", lead, first);
        if (last > first)
            sley_append(text, size, "-%d", last);
        lead = ", ";
        first = sley_rankset_next(set, last + 1);
    }
}
