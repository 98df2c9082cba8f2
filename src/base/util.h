/* Small arithmetic that every layer needs. */
#ifndef SLEY_BASE_UTIL_H
#define SLEY_BASE_UTIL_H

#include <stddef.h>
#include <stdint.h>

#define SLEY_LINE 64

/* Words that different cores write lie this far apart: CPUs prefetch lines in pairs. */
#define SLEY_APART 128

#define SLEY_COUNT(array) (sizeof(array) / sizeof((array)[0]))

static inline int64_t sley_min(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t sley_max(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static inline int64_t sley_div_up(int64_t value, int64_t unit)
{
    return (value + unit - 1) / unit;
}

static inline int64_t sley_round_up(int64_t value, int64_t unit)
{
    return sley_div_up(value, unit) * unit;
}

/* Fold `value` into a hash. For telling calls apart, not for secrets. */
static inline uint64_t sley_mix(uint64_t hash, uint64_t value)
{
    hash = (hash ^ value) * UINT64_C(0x9e3779b97f4a7c15) + 1;
    return hash ^ (hash >> 29);
}

#endif
