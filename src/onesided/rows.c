#include "onesided/rows.h"

#include "base/util.h"

#include <stdbool.h>
#include <string.h>

/* Up to this length, a call of memcpy() for each row costs more than it gains, and the CPU's own
 * prefetcher cannot follow the jumps. */
#define LONGEST_SHORT_ROW 1024
#define CACHED_AHEAD_BYTES 1024
#define STREAMED_AHEAD_BYTES 4096

/* A copy of this length would only sweep the caches, so its stores bypass them. */
#define STREAMED_COPY_BYTES (16 << 20)
#define STREAMED_ROWS_BYTES 4096 /* the least that is worth the fence afterwards */

/* Inlined for each length that is known, so that such a row is one load and one store. */
static inline __attribute__((always_inline)) void copy_each(struct sley_rows rows, size_t run)
{
    for (int64_t i = 0; i < rows.axis.count; i++)
        memcpy(rows.dst + i * rows.axis.dst_step, rows.src + i * rows.axis.src_step, run);
}

/* A prefetch past the last row is harmless, but a pointer there is not allowed. */
static inline const void *displaced(const char *address, int64_t bytes)
{
    return (const void *)((uintptr_t)address + bytes); /* NOLINT(performance-no-int-to-ptr) */
}

/* Rows of at least a line. The last line of each may overlap the one before. */
static void copy_short(struct sley_rows rows)
{
    int64_t ahead = sley_div_up(CACHED_AHEAD_BYTES, rows.run);
    int64_t last = rows.run - SLEY_LINE;
    for (int64_t i = 0; i < rows.axis.count; i++) {
        char *dst = rows.dst + i * rows.axis.dst_step;
        const char *src = rows.src + i * rows.axis.src_step;
        for (int64_t at = 0; at < rows.run; at += SLEY_LINE) {
            __builtin_prefetch(displaced(src + at, ahead * rows.axis.src_step));
            __builtin_prefetch(displaced(dst + at, ahead * rows.axis.dst_step), 1);
            memcpy(dst + sley_min(at, last), src + sley_min(at, last), SLEY_LINE);
        }
    }
}

#if defined(__x86_64__)
#include <emmintrin.h>

/* Only stores that fill whole lines gain from bypassing the cache. */
static bool fills_lines(const struct sley_rows *rows)
{
    uintptr_t alignment = rows->axis.dst_step == rows->run ? sizeof(__m128i) : SLEY_LINE;
    return (rows->run | rows->axis.dst_step) % SLEY_LINE == 0 &&
           (uintptr_t)rows->dst % alignment == 0;
}

static bool try_streaming(struct sley_rows rows)
{
    if (!fills_lines(&rows) || sley_rows_bytes(&rows) < STREAMED_ROWS_BYTES)
        return false;
    int64_t ahead = rows.run < STREAMED_AHEAD_BYTES
                        ? STREAMED_AHEAD_BYTES / rows.run * rows.axis.src_step
                        : STREAMED_AHEAD_BYTES;
    for (int64_t i = 0; i < rows.axis.count; i++) {
        char *dst = rows.dst + i * rows.axis.dst_step;
        const char *src = rows.src + i * rows.axis.src_step;
        for (const char *end = src + rows.run; src < end; src += SLEY_LINE, dst += SLEY_LINE) {
            __builtin_prefetch(displaced(src, ahead));
            for (size_t at = 0; at < SLEY_LINE; at += sizeof(__m128i))
                _mm_stream_si128((void *)(dst + at), _mm_loadu_si128((const void *)(src + at)));
        }
    }
    _mm_sfence(); /* nothing else orders these stores before a later signal */
    return true;
}

#else
static bool try_streaming(struct sley_rows rows)
{
    (void)rows;
    return false;
}
#endif

void sley_rows_copy(const struct sley_rows *rows, int64_t whole)
{
    int64_t run = rows->run;
    if (whole >= STREAMED_COPY_BYTES && rows->axis.count > 1 && try_streaming(*rows))
        return;
    if (run >= SLEY_LINE && run <= LONGEST_SHORT_ROW)
        copy_short(*rows);
    else if (run == 1)
        copy_each(*rows, 1);
    else if (run == 2)
        copy_each(*rows, 2);
    else if (run == 4)
        copy_each(*rows, 4);
    else if (run == 8)
        copy_each(*rows, 8);
    else if (run == 16)
        copy_each(*rows, 16);
    else if (run == 32)
        copy_each(*rows, 32);
    else
        copy_each(*rows, run);
}
