/* Templates for the kernels that read lossless weights, whose layout is in lossless.h. */
#ifndef SLEY_KERNEL_GEMM_CODED_H
#define SLEY_KERNEL_GEMM_CODED_H

#include "kernel/gemm_multiply.h"
#include "kernel/lossless.h"

#define MAX_PAIRS (MAX_VECTORS / 2)
#define CODED_PERIOD 4 /* words; a divisor of SLEY_MARK_WORDS */
#define ESCAPES_AHEAD (4 * SLEY_UNIT_WEIGHTS)

/* Where the bytes of some neighbouring pairs of vectors start. */
struct coded {
    vec table;
    const char *codes;
    const char *lows[MAX_PAIRS];
    int odd; /* 1 if the first pair's codes are the high nibbles */
};

INLINE struct coded coded_of(const struct sley_coded *unit, int pairs, int odd)
{
    const int first = unit->col / (2 * LANES);
    struct coded from = {.codes = unit->codes + first / 2 * VECTOR_BYTES, .odd = odd};
    char table[VECTOR_BYTES];
    UNROLL
    for (int at = 0; at < VECTOR_BYTES; at += SLEY_CODES)
        memcpy(table + at, unit->table, SLEY_CODES);
    from.table = load(table);
    UNROLL
    for (int p = 0; p < pairs; p++) {
        /* A strip's pairs lie in one line, or else fill whole ones. */
        from.lows[p] = unit->codes +
                       (1 + first / LINE_VECTORS + p / LINE_VECTORS) * unit->stream_bytes +
                       (first % LINE_VECTORS + p % LINE_VECTORS) * VECTOR_BYTES;
    }
    return from;
}

/* The words of a pair of vectors. `escape` is null, or the first pair's high bytes. */
INLINE void decode(vec words[2], const struct coded *from, int64_t word, int pair,
                   const char *escape)
{
    vec highs;
    if (escape) {
        highs = load(escape + pair * VECTOR_BYTES);
    } else {
        const int nibble = from->odd + pair;
        vec codes = load(from->codes + word * SLEY_LINE + nibble / 2 * VECTOR_BYTES);
        highs = look_up(from->table, (codes >> nibble % 2 * 4) & 0x0f0f0f0f);
    }
    zip_u8(words, load(from->lows[pair] + word * SLEY_LINE), highs);
}

/* The escapes are read in order, so each one fetches another. */
INLINE const char *take_escape(const char **next)
{
    const char *escape = *next;
    *next += SLEY_UNIT_WEIGHTS;
    __builtin_prefetch(escape + ESCAPES_AHEAD);
    __builtin_prefetch(escape + ESCAPES_AHEAD + SLEY_LINE);
    return escape;
}

/* The mark of the words from `word`, and this strip's part of their first escape. */
INLINE uint64_t take_mark(const struct sley_coded *unit, int64_t word, const char **escapes)
{
    const uint64_t *mark = unit->marks + word / SLEY_MARK_WORDS;
    __builtin_prefetch(mark + SLEY_LINE / sizeof *mark);
    *escapes = unit->escapes + (*mark >> SLEY_MARK_WORDS) * SLEY_UNIT_WEIGHTS + 2 * unit->col;
    return *mark;
}

INLINE void coded_word(struct shape shape, floats *sums, const struct coded *from,
                       const struct operands *rows, int64_t word, const char *escape)
{
    const int parts = word_parts(shape.format);
    if (shape.walk == CODED && sley_coded_streams(shape.rows, shape.vectors * LANES)) {
        const int64_t ahead = word * SLEY_LINE + STREAM_AHEAD;
        __builtin_prefetch(from->codes + ahead);
        __builtin_prefetch(from->lows[0] + ahead);
        __builtin_prefetch(from->lows[MAX_PAIRS / 2] + ahead);
    }
    UNROLL
    for (int pair = 0; pair < shape.vectors / 2; pair++) {
        vec words[2];
        decode(words, from, word, pair, escape);
        UNROLL
        for (int part = 0; part < parts; part++) {
            const vec w[2] = {part_of(shape.format, words[0], part),
                              part_of(shape.format, words[1], part)};
            const int64_t at = (word * parts + part) * SLEY_WORD;
            if (shape.walk == KEEP_CODED) {
                keep(rows, at, 2 * pair, w[0]);
                keep(rows, at, 2 * pair + 1, w[1]);
            }
            UNROLL
            for (int row = 0; row < shape.rows; row++) {
                floats *two = &sums[row * shape.vectors + 2 * pair];
                vec x = load_splat(rows->x[row] + at);
                two[0] = multiply_add_splat(shape.format, two[0], x, w[0]);
                two[1] = multiply_add_splat(shape.format, two[1], x, w[1]);
            }
            keep_order();
        }
    }
}

INLINE void multiply_coded(struct shape shape, struct sley_strip *strip, int odd)
{
    const int words = (strip->depth + 1) / 2;
    sley_prefetch_spread(&strip->next_w, words / CODED_PERIOD);
    struct operands rows = operands_of(shape, strip->x, strip->w, 1, 0);
    rows.kept = strip->kept;
    const struct coded from = coded_of(strip->coded, shape.vectors / 2, odd);
    floats sums[MAX_SUMS];
    load_sums(shape, sums, strip->start, strip->start_stride);
    prefetch_out(shape, strip->next_out, strip->out_stride, shape.vectors * LANES);

    const char *escapes = NULL;
    uint64_t mark = 0;
    for (int64_t word = 0; word < words; word += CODED_PERIOD, mark >>= CODED_PERIOD) {
        if (word % SLEY_MARK_WORDS == 0)
            mark = take_mark(strip->coded, word, &escapes);
        sley_prefetch_step(&strip->next_w);
        if (__builtin_expect(mark % (1 << CODED_PERIOD) == 0 && word + CODED_PERIOD <= words, 1)) {
            NO_UNROLL
            for (int i = 0; i < CODED_PERIOD; i++)
                coded_word(shape, sums, &from, &rows, word + i, NULL);
            continue;
        }
        NO_UNROLL
        for (int i = 0; i < sley_min(CODED_PERIOD, words - word); i++)
            coded_word(shape, sums, &from, &rows, word + i,
                       mark >> i & 1 ? take_escape(&escapes) : NULL);
    }
    store_sums(shape, sums, strip->out, strip->out_stride);
}

INLINE void coded_strip(struct shape shape, struct sley_strip *strip)
{
    if (shape.vectors == 2 && strip->coded->col / (2 * LANES) % 2 == 1)
        multiply_coded(shape, strip, 1);
    else
        multiply_coded(shape, strip, 0);
}

#endif
