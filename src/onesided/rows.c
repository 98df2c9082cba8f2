#include "onesided/rows.h"

#include "base/util.h"

#include <stdbool.h>
#include <string.h>

/* Up to this length, a call of memcpy() for each row costs more than it gains, and the CPU's own
 * prefetcher cannot follow the jumps. */
#define LONGEST_SHORT_ROW 1024
#define AHEAD_BYTES 1024

/* Past a core's own caches, several parts advance together, which keeps more loads in flight. */
#define STREAMS 4
#define UNCACHED_BYTES (2 << 20)
#define STREAMED_RUN_BYTES 65536 /* the least that is worth cutting into streams */
#define STREAMED_ROWS_BYTES 4096 /* the least that is worth the fence afterwards */

/* Inlined for each length that is known, so that such a row is one load and one store. */
static inline __attribute__((always_inline)) void copy_each(struct sley_rows rows, size_t run)
{
    for (int64_t i = 0; i < rows.axis.count; i++)
        memcpy(rows.dst + i * rows.axis.dst_step, rows.src + i * rows.axis.src_step, run);
}

/* Copy row `i`, and prefetch row `later`. */
typedef void row_fn(const struct sley_rows *rows, int64_t i, int64_t later);

static inline __attribute__((always_inline)) void each_row(struct sley_rows rows, int streams,
                                                           row_fn *copy)
{
    int64_t distance = sley_div_up(AHEAD_BYTES, rows.run);
    int64_t part = rows.axis.count / streams;
    /* Never a prefetch past the last row: a page that is not mapped would cost a walk of the page
     * tables for every line. */
    int64_t last = rows.axis.count - 1;
    for (int64_t i = 0; i < part; i++) {
        for (int s = 0; s < streams; s++)
            copy(&rows, s * part + i, sley_min(s * part + i + distance, last));
    }
    for (int64_t i = streams * part; i <= last; i++)
        copy(&rows, i, last);
}

/* A row of at least a line. Its last line may overlap the one before. */
static inline void copy_row(const struct sley_rows *rows, int64_t i, int64_t later)
{
    char *dst = rows->dst + i * rows->axis.dst_step;
    const char *src = rows->src + i * rows->axis.src_step;
    const char *later_dst = rows->dst + later * rows->axis.dst_step;
    const char *later_src = rows->src + later * rows->axis.src_step;
    int64_t last = rows->run - SLEY_LINE;
    for (int64_t at = 0; at < last; at += SLEY_LINE) {
        __builtin_prefetch(later_src + at);
        __builtin_prefetch(later_dst + at, 1);
        memcpy(dst + at, src + at, SLEY_LINE);
    }
    __builtin_prefetch(later_src + last);
    __builtin_prefetch(later_dst + last, 1);
    memcpy(dst + last, src + last, SLEY_LINE);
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

static inline void stream_line(char *dst, const char *src, const char *later)
{
    __builtin_prefetch(later);
    for (size_t at = 0; at < SLEY_LINE; at += sizeof(__m128i))
        _mm_stream_si128((void *)(dst + at), _mm_loadu_si128((const void *)(src + at)));
}

static inline void stream_row(const struct sley_rows *rows, int64_t i, int64_t later)
{
    char *dst = rows->dst + i * rows->axis.dst_step;
    const char *src = rows->src + i * rows->axis.src_step;
    const char *later_src = rows->src + later * rows->axis.src_step;
    for (int64_t at = 0; at < rows->run; at += SLEY_LINE)
        stream_line(dst + at, src + at, later_src + at);
}

static void stream_run(char *dst, const char *src, int64_t bytes)
{
    int64_t head = (int64_t)(-(uintptr_t)dst % SLEY_LINE);
    int64_t part = (bytes - head - AHEAD_BYTES) / (STREAMS * SLEY_APART) * SLEY_APART;
    memcpy(dst, src, head);
    for (int64_t done = head; done < head + part; done += SLEY_APART) {
        for (int64_t at = done; at < done + STREAMS * part; at += part) {
            for (int64_t line = at; line < at + SLEY_APART; line += SLEY_LINE)
                stream_line(dst + line, src + line, src + line + AHEAD_BYTES);
        }
    }
    int64_t tail = head + STREAMS * part;
    memcpy(dst + tail, src + tail, bytes - tail);
}

static bool try_streaming(struct sley_rows rows)
{
    if (rows.run >= STREAMED_RUN_BYTES) {
        for (int64_t i = 0; i < rows.axis.count; i++)
            stream_run(rows.dst + i * rows.axis.dst_step, rows.src + i * rows.axis.src_step,
                       rows.run);
    } else if (fills_lines(&rows) && sley_rows_bytes(&rows) >= STREAMED_ROWS_BYTES) {
        each_row(rows, STREAMS, stream_row);
    } else {
        return false;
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
    if (whole >= SLEY_STREAMED_BYTES && try_streaming(*rows))
        return;
    bool is_short = run >= SLEY_LINE && run <= LONGEST_SHORT_ROW;
    if (is_short && whole >= UNCACHED_BYTES)
        each_row(*rows, STREAMS, copy_row);
    else if (is_short)
        each_row(*rows, 1, copy_row);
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
