/* Small things that every part of the command needs. */
#ifndef SLEY_TOOL_UTIL_H
#define SLEY_TOOL_UTIL_H

#include <sley/sley.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

static inline int64_t min64(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t max64(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

/* a * b for sizes. INT64_MAX stands for "too large", so no allocation of it succeeds. */
static inline int64_t times(int64_t a, int64_t b)
{
    int64_t product = 0;
    return __builtin_mul_overflow(a, b, &product) ? INT64_MAX : product;
}

/* Where share `index` begins when `total` is cut into `shares` that differ by at most one. */
static inline int64_t share_start(int64_t total, int64_t shares, int64_t index)
{
    return index * (total / shares) + min64(index, total % shares);
}

/* The "s" of a plural. */
static inline const char *plural(int64_t count)
{
    return count == 1 ? "" : "s";
}

/* Seconds on the monotonic clock. */
double now(void);

/* Add to the string in `text`, cutting what does not fit in `size`. */
void append(char *text, size_t size, const char *format, ...) __attribute__((format(printf, 3, 4)));

/* Set environment variables. A null value stands for memory that ran out, as in pool_printf(). */
sley_status set_variables(const char *const (*variables)[2], size_t count, bool replace);

/* Memory and mapped files that are released together. A zeroed pool is empty. */
struct pool {
    struct pool_block *blocks;
};

/* Zeroed memory for `count` items. Null, with the last error set, if there is none. */
void *pool_alloc(struct pool *pool, int64_t count, size_t size);

/* The same, but shared with the processes forked afterwards. */
void *pool_alloc_shared(struct pool *pool, int64_t count, size_t size);

/* The first `bytes` of a file, read-only. */
const void *pool_map(struct pool *pool, int fd, size_t bytes);

char *pool_printf(struct pool *pool, const char *format, ...) __attribute__((format(printf, 2, 3)));

void pool_release(struct pool *pool);

#endif
