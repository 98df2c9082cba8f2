/* Sets of ranks. */
#ifndef SLEY_BASE_RANKSET_H
#define SLEY_BASE_RANKSET_H

#include <sley/core.h>

struct sley_rankset {
    uint64_t words[SLEY_MAX_RANKS / 64];
};

static inline void sley_rankset_add(struct sley_rankset *set, int rank)
{
    set->words[rank / 64] |= UINT64_C(1) << (rank % 64);
}

static inline bool sley_rankset_has(const struct sley_rankset *set, int rank)
{
    return set->words[rank / 64] >> (rank % 64) & 1;
}

/* The first member at or after `from`, or -1. */
int sley_rankset_next(const struct sley_rankset *set, int from);

int sley_rankset_count(const struct sley_rankset *set);
uint64_t sley_rankset_hash(const struct sley_rankset *set);

/* Whether `set` has every rank of `other`. */
bool sley_rankset_covers(const struct sley_rankset *set, const struct sley_rankset *other);

void sley_rankset_join(struct sley_rankset *set, const struct sley_rankset *other);
void sley_rankset_subtract(struct sley_rankset *set, const struct sley_rankset *other);

/* Read a caller's list, an argument called `name`, of distinct ranks below `size`. */
sley_status sley_rankset_read(struct sley_rankset *set, const int *ranks, int count, int size,
                              const char *name);

/* Append "rank 2" or "ranks 0, 2, 5-9", as sley_append() does. */
void sley_append_ranks(char *text, size_t size, const struct sley_rankset *set);

#endif
