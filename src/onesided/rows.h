/* Evenly spaced runs of bytes: the unit in which a strided copy is carried out. */
#ifndef SLEY_ONESIDED_ROWS_H
#define SLEY_ONESIDED_ROWS_H

#include <stdint.h>

/* A copy of this length would only sweep the caches, so its stores bypass them. memcpy() does that
 * too, but from a length that may be several times this, and not for the pieces of a copy. */
#define SLEY_STREAMED_BYTES (16 << 20)

/* Steps are in bytes. */
struct sley_axis {
    int64_t count, dst_step, src_step;
};

struct sley_rows {
    char *dst;
    const char *src;
    int64_t run;
    struct sley_axis axis;
};

static inline int64_t sley_rows_bytes(const struct sley_rows *rows)
{
    return rows->run * rows->axis.count;
}

/* Copy them. `whole` is the length of the copy that they are part of, which says whether the
 * destination could stay in a cache. */
void sley_rows_copy(const struct sley_rows *rows, int64_t whole);

#endif
