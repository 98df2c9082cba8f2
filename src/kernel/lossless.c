#include "kernel/lossless.h"

#include "kernel/gemm_pack.h"

#include <string.h>

#define UNIT SLEY_GEMM_COLUMN_UNIT
#define MARK_DEPTH (2 * SLEY_MARK_WORDS)
#define NO_CODE SLEY_CODES

/* A table is chosen from at most so many marks' words, spread over K. */
#define SAMPLES 24

/* The kernels zip low bytes with high ones this many at a time. */
#define ZIP 8

/* Where the parts of packed weights start, in bytes. */
struct parts {
    int64_t stream, tables, marks, escapes;
    int64_t unit_marks;
};

static struct parts parts_of(const struct sley_gemm_weights *weights)
{
    const int64_t units = sley_div_up(weights->n, UNIT);
    struct parts parts = {.stream = sley_stream_bytes(weights),
                          .unit_marks = sley_div_up(weights->k, MARK_DEPTH)};
    parts.tables = SLEY_CODED_STREAMS * parts.stream;
    parts.marks = parts.tables + units * SLEY_CODES;
    parts.escapes = sley_round_up(
        parts.marks + units * parts.unit_marks * (int64_t)sizeof(uint64_t), SLEY_LINE);
    return parts;
}

struct sley_coded sley_coded_at(const struct sley_gemm_weights *weights, int64_t k, int64_t col)
{
    const struct parts parts = parts_of(weights);
    const char *data = weights->data;
    const int64_t unit = col / UNIT;
    return (struct sley_coded){
        .codes = data + sley_packed_offset(weights, k, unit * UNIT),
        .stream_bytes = parts.stream,
        .table = (const uint8_t *)data + parts.tables + unit * SLEY_CODES,
        .marks = (const uint64_t *)(data + parts.marks) + unit * parts.unit_marks + k / MARK_DEPTH,
        .escapes = data + parts.escapes,
        .col = (int)(col % UNIT),
    };
}

/* Where the bytes of a word's weight `index`, counted as in plain panels, lie among its 128. A
 * vector of them makes two vectors of weights: the first half of each 16 bytes, and the second. */
static int slot_of(int index, int vector_bytes)
{
    const int half = vector_bytes / 2;
    return index / vector_bytes * vector_bytes + index % half / ZIP * 2 * ZIP +
           index / half % 2 * ZIP + index % ZIP;
}

/* A vector of codes serves two vectors of slots: with its low nibbles, then with its high ones. */
static int code_byte(int slot, int vector_bytes)
{
    return slot / (2 * vector_bytes) * vector_bytes + slot % vector_bytes;
}

uint16_t sley_lossless_get(const struct sley_gemm_kernels *kernels,
                           const struct sley_gemm_weights *weights, int64_t k, int64_t col)
{
    const int vector_bytes = kernels->lanes * SLEY_WORD;
    const struct sley_coded unit = sley_coded_at(weights, k - k % MARK_DEPTH, col);
    const int word = (int)(k % MARK_DEPTH / 2);
    const int slot = slot_of(2 * unit.col + (int)(k % 2), vector_bytes);
    const uint8_t *line = (const uint8_t *)unit.codes + word * SLEY_LINE;
    const uint64_t mark = *unit.marks;
    const uint64_t escape =
        (mark >> SLEY_MARK_WORDS) + __builtin_popcountll(mark & ((1U << word) - 1));
    const int code = line[code_byte(slot, vector_bytes)] >> slot / vector_bytes % 2 * 4 & 15;
    const uint8_t high =
        mark >> word & 1 ? unit.escapes[escape * SLEY_UNIT_WEIGHTS + slot] : unit.table[code];
    return (uint16_t)(high << 8 |
                      line[(1 + slot / SLEY_LINE) * unit.stream_bytes + slot % SLEY_LINE]);
}

struct packer {
    const struct sley_gemm_kernels *kernels;
    const struct sley_gemm_weights *source;
    char *dst;
    struct parts parts;
    int64_t escapes, most_escapes;
    uint8_t slots[SLEY_UNIT_WEIGHTS / ZIP];
    uint8_t code[UINT8_MAX + 1]; /* of each high byte, in this unit */
    /* One mark's words, as plain panels. */
    _Alignas(SLEY_LINE) uint16_t plain[SLEY_UNIT_PANELS][SLEY_MARK_WORDS][2 * SLEY_PANEL_COLUMNS];
};

/* Fill `plain`, and return the number of its words. */
static int read_mark(struct packer *packer, int64_t mark, int64_t col)
{
    const int64_t depth = sley_min(MARK_DEPTH, packer->source->k - mark * MARK_DEPTH);
    sley_pack_unit(packer->kernels->bf16, (char *)packer->plain, sizeof packer->plain[0],
                   packer->source, mark * MARK_DEPTH, depth, col, SLEY_NO_PREFETCH);
    return (int)sley_div_up(depth, 2);
}

static void choose_table(struct packer *packer, int64_t col)
{
    int counts[UINT8_MAX + 1] = {0};
    const int64_t marks = packer->parts.unit_marks;
    for (int64_t mark = 0; mark < marks; mark += sley_div_up(marks, SAMPLES)) {
        const int words = read_mark(packer, mark, col);
        for (int p = 0; p < SLEY_UNIT_PANELS; p++)
            for (int word = 0; word < words; word++)
                for (int i = 0; i < 2 * SLEY_PANEL_COLUMNS; i++)
                    counts[packer->plain[p][word][i] >> 8]++;
    }
    /* The rarest that belong in the table are hardly in the sample. What foretells them best is the
     * count of the next larger magnitude, in either sign. */
    int64_t merit[UINT8_MAX + 1];
    for (int high = UINT8_MAX; high >= 0; high--) {
        merit[high] = INT64_C(256) * (2 * counts[high] + counts[high ^ 0x80]);
        if ((high & 0x7f) != 0x7f)
            merit[high] += merit[high + 1] / 8;
    }
    uint8_t *table = (uint8_t *)packer->dst + packer->parts.tables + col / UNIT * SLEY_CODES;
    memset(packer->code, NO_CODE, sizeof packer->code);
    for (int code = 0; code < SLEY_CODES; code++) {
        int best = 0;
        for (int high = 1; high <= UINT8_MAX; high++)
            best = merit[high] > merit[best] ? high : best;
        merit[best] = -1;
        table[code] = (uint8_t)best;
        packer->code[best] = (uint8_t)code;
    }
}

/* Write a word's three lines, and its high bytes to `highs`. Returns whether it is an escape. */
static bool encode_word(const struct packer *packer, char *line, uint8_t *highs, int word)
{
    typedef uint16_t weights __attribute__((vector_size(2 * ZIP)));
    typedef uint8_t bytes __attribute__((vector_size(ZIP)));
    const int panel_zips = 2 * SLEY_PANEL_COLUMNS / ZIP;
    for (int i = 0; i < SLEY_UNIT_WEIGHTS / ZIP; i++) {
        const int slot = packer->slots[i];
        weights some;
        memcpy(&some, &packer->plain[i / panel_zips][word][i % panel_zips * ZIP], sizeof some);
        const bytes low = __builtin_convertvector(some, bytes);
        const bytes high = __builtin_convertvector(some >> 8, bytes);
        memcpy(line + (1 + slot / SLEY_LINE) * packer->parts.stream + slot % SLEY_LINE, &low, ZIP);
        memcpy(highs + slot, &high, ZIP);
    }
    const int vector_bytes = packer->kernels->lanes * SLEY_WORD;
    unsigned all = 0;
    for (int first = 0; first < SLEY_LINE; first += vector_bytes) {
        const uint8_t *pair = highs + 2 * first;
        for (int i = 0; i < vector_bytes; i++) {
            const unsigned even = packer->code[pair[i]], odd = packer->code[pair[vector_bytes + i]];
            all |= even | odd;
            line[first + i] = (char)(even | odd << 4);
        }
    }
    return all & NO_CODE;
}

static bool encode_unit(struct packer *packer, int64_t col)
{
    const struct parts *parts = &packer->parts;
    uint64_t *marks = (uint64_t *)(packer->dst + parts->marks) + col / UNIT * parts->unit_marks;
    char *line = packer->dst + col / UNIT * sley_unit_bytes(packer->source, packer->source->k);
    for (int64_t mark = 0; mark < parts->unit_marks; mark++) {
        const int words = read_mark(packer, mark, col);
        marks[mark] = (uint64_t)packer->escapes << SLEY_MARK_WORDS;
        for (int word = 0; word < words; word++, line += SLEY_LINE) {
            uint8_t highs[SLEY_UNIT_WEIGHTS];
            if (!encode_word(packer, line, highs, word))
                continue;
            if (packer->escapes == packer->most_escapes)
                return false;
            memcpy(packer->dst + parts->escapes + packer->escapes++ * SLEY_UNIT_WEIGHTS, highs,
                   sizeof highs);
            marks[mark] |= 1U << word;
        }
    }
    return true;
}

size_t sley_lossless_pack(const struct sley_gemm_kernels *kernels, void *dst, size_t room,
                          const struct sley_gemm_weights *weights)
{
    struct packer packer = {
        .kernels = kernels, .source = weights, .dst = dst, .parts = parts_of(weights)};
    if (packer.parts.escapes > (int64_t)room)
        return 0;
    packer.most_escapes = ((int64_t)room - packer.parts.escapes) / SLEY_UNIT_WEIGHTS;
    for (int i = 0; i < SLEY_UNIT_WEIGHTS / ZIP; i++)
        packer.slots[i] = (uint8_t)slot_of(i * ZIP, kernels->lanes * SLEY_WORD);
    for (int64_t col = 0; col < weights->n; col += UNIT) {
        choose_table(&packer, col);
        if (!encode_unit(&packer, col))
            return 0;
    }
    return packer.parts.escapes + packer.escapes * SLEY_UNIT_WEIGHTS;
}
