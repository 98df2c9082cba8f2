#include "base/rankset.h"

#include "base/error.h"
#include "base/util.h"

int sley_rankset_next(const struct sley_rankset *set, int from)
{
    for (int rank = from; rank < SLEY_MAX_RANKS; rank = (rank / 64 + 1) * 64) {
        uint64_t rest = set->words[rank / 64] >> (rank % 64);
        if (rest)
            return rank + __builtin_ctzll(rest);
    }
    return -1;
}

int sley_rankset_count(const struct sley_rankset *set)
{
    int count = 0;
    for (size_t i = 0; i < SLEY_COUNT(set->words); i++)
        count += __builtin_popcountll(set->words[i]);
    return count;
}

uint64_t sley_rankset_hash(const struct sley_rankset *set)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < SLEY_COUNT(set->words); i++)
        hash = sley_mix(hash, set->words[i]);
    return hash;
}

bool sley_rankset_covers(const struct sley_rankset *set, const struct sley_rankset *other)
{
    struct sley_rankset rest = *other;
    sley_rankset_subtract(&rest, set);
    return sley_rankset_next(&rest, 0) < 0;
}

void sley_rankset_join(struct sley_rankset *set, const struct sley_rankset *other)
{
    for (size_t i = 0; i < SLEY_COUNT(set->words); i++)
        set->words[i] |= other->words[i];
}

void sley_rankset_subtract(struct sley_rankset *set, const struct sley_rankset *other)
{
    for (size_t i = 0; i < SLEY_COUNT(set->words); i++)
        set->words[i] &= ~other->words[i];
}

sley_status sley_rankset_read(struct sley_rankset *set, const int *ranks, int count, int size,
                              const char *name)
{
    *set = (struct sley_rankset){0};
    if (!ranks && count > 0)
        return sley_fail_null(name);
    for (int i = 0; i < count; i++) {
        if (ranks[i] < 0 || ranks[i] >= size)
            return sley_fail(SLEY_EINVAL, "%s[%d] is %d; ranks are from 0 to %d", name, i, ranks[i],
                             size - 1);
        if (sley_rankset_has(set, ranks[i]))
            return sley_fail(SLEY_EINVAL, "%s has rank %d twice", name, ranks[i]);
        sley_rankset_add(set, ranks[i]);
    }
    return SLEY_OK;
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
