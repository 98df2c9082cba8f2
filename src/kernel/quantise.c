#include "kernel/quantise.h"

#include "base/error.h"
#include "kernel/gemm_pack.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define UNIT SLEY_GEMM_COLUMN_UNIT
#define COLUMNS SLEY_PANEL_COLUMNS

/* GCC would unroll a loop this short before it tries vectors. */
#define VECTORISE _Pragma("GCC unroll 1")

/* Works on one block of one unit at a time, and on a chunk of that. */
struct packer {
    const struct sley_gemm_kernels *kernels;
    const struct sley_gemm_weights *packed;
    const struct sley_quantise_source *source;
    const char *name;
    int levels; /* the largest integer */
    int64_t col, cols;
    float scale[UNIT], offset[UNIT];
    float factor[UNIT]; /* 1 / scale */
    _Alignas(SLEY_LINE) float values[SLEY_UNIT_PANELS][SLEY_CHUNK][COLUMNS];
    uint32_t integers[SLEY_CHUNK][UNIT];
};

int sley_stored_block(int64_t rows)
{
    return (int)sley_min(rows & -rows, SLEY_MAX_BLOCK);
}

/* Where row `k` of a word starts among its bits. */
static int shift_of(int bits, int64_t k)
{
    return (int)(bits == 8 ? k % 2 * 16 + k / 2 % 2 * 8 : k % 4 * 8 + k / 4 % 2 * 4);
}

/* The line that holds row `k` of the panel whose block starts at `head`. */
static char *line_of(const struct sley_gemm_weights *weights, const char *head, int64_t k)
{
    const int64_t word = (k & (weights->block - 1)) * sley_weight_bits(weights) / 32;
    return (char *)head + (SLEY_HEAD_LINES + word) * SLEY_LINE;
}

static char *head_of(const struct sley_gemm_weights *weights, int64_t k, int64_t col)
{
    return (char *)weights->data + sley_packed_offset(weights, k & -weights->block, col);
}

float sley_quantised_get(const struct sley_gemm_weights *weights, int64_t k, int64_t col)
{
    const int bits = sley_weight_bits(weights);
    const char *head = head_of(weights, k, col);
    const float *scale = (const float *)head + col % COLUMNS;
    const uint32_t word = ((const uint32_t *)line_of(weights, head, k))[col % COLUMNS];
    const uint32_t integer = word >> shift_of(bits, k) & ((1U << bits) - 1);
    return (float)((double)integer * scale[0] + scale[COLUMNS]);
}

/* Fill `values` from row `k`, and return the number of its rows. */
static int read_values(struct packer *packer, int64_t k)
{
    const struct sley_gemm_weights *values = &packer->source->values;
    const struct sley_gemm_format *format = sley_gemm_format_of(packer->kernels, values->dtype);
    const int depth = (int)sley_min(SLEY_CHUNK, values->k - k);
    _Alignas(SLEY_LINE) char narrow[SLEY_UNIT_PANELS][sizeof packer->values[0]];
    sley_pack_unit(format, format->widen ? narrow[0] : (char *)packer->values, sizeof narrow[0],
                   values, k, depth, packer->col, SLEY_NO_PREFETCH);
    for (int p = 0; format->widen && p < SLEY_UNIT_PANELS; p++)
        format->widen((char *)packer->values[p], narrow[p], (int)sley_gemm_words(format, depth));
    return depth;
}

static sley_status refuse_block(const struct packer *packer, int64_t first, int64_t end, int j,
                                const char *what)
{
    return sley_fail(SLEY_EINVAL, "%s has %s in column %" PRId64 ", rows %" PRId64 " to %" PRId64,
                     packer->name, what, packer->col + j, first, end - 1);
}

/* Spread the integers evenly from each column's least value to its greatest. */
static sley_status measure_block(struct packer *packer, int64_t first, int64_t end)
{
    float least[UNIT], greatest[UNIT], poison[UNIT] = {0};
    for (int j = 0; j < UNIT; j++) {
        least[j] = INFINITY;
        greatest[j] = -INFINITY;
    }
    for (int64_t k = first; k < end; k += SLEY_CHUNK) {
        const int depth = read_values(packer, k);
        for (int p = 0; p < SLEY_UNIT_PANELS; p++) {
            for (int row = 0; row < depth; row++) {
                VECTORISE
                for (int i = 0, j = p * COLUMNS; i < COLUMNS; i++, j++) {
                    const float value = packer->values[p][row][i];
                    least[j] = value < least[j] ? value : least[j];
                    greatest[j] = value > greatest[j] ? value : greatest[j];
                    poison[j] += value * 0;
                }
            }
        }
    }
    for (int j = 0; j < UNIT; j++) {
        const float range = greatest[j] - least[j];
        if (!isfinite(range + poison[j]))
            return refuse_block(packer, first, end, j,
                                "an infinity, a NaN or too wide a range to round");
        const bool flat = range < SLEY_LEAST_RANGE;
        packer->offset[j] = least[j];
        packer->scale[j] = flat ? 0 : range / (float)packer->levels;
        packer->factor[j] = flat ? 0 : (float)packer->levels / range;
    }
    return SLEY_OK;
}

static void round_chunk(struct packer *packer, int64_t k)
{
    const int depth = read_values(packer, k);
    for (int row = 0; row < depth; row++) {
        for (int p = 0; p < SLEY_UNIT_PANELS; p++) {
            VECTORISE
            for (int i = 0, j = p * COLUMNS; i < COLUMNS; i++, j++) {
                const float above = packer->values[p][row][i] - packer->offset[j];
                /* NOLINTNEXTLINE(bugprone-incorrect-roundings): never negative */
                packer->integers[row][j] = (int32_t)(above * packer->factor[j] + 0.5F);
            }
        }
    }
}

/* What makes the given integers unsigned. */
static int bias_of(const struct packer *packer)
{
    return packer->source->values.dtype == SLEY_I8 ? (packer->levels + 1) / 2 : 0;
}

static void read_row(const struct packer *packer, float *dst, const struct sley_gemm_weights *rows,
                     int64_t row)
{
    const int64_t first = row * rows->stride_k + packer->col * rows->stride_n;
    memset(dst, 0, UNIT * sizeof(float));
    if (rows->data)
        sley_gather_floats(packer->kernels, dst,
                           (const char *)rows->data + first * (int64_t)sley_dtype_size(rows->dtype),
                           rows->dtype, rows->stride_n, packer->cols);
}

static sley_status take_scales(struct packer *packer, int64_t first, int64_t end)
{
    read_row(packer, packer->scale, &packer->source->scale, first / packer->source->block);
    read_row(packer, packer->offset, &packer->source->offset, first / packer->source->block);
    for (int j = 0; j < UNIT; j++) {
        packer->offset[j] -= (float)bias_of(packer) * packer->scale[j];
        if (!isfinite(packer->offset[j]))
            return refuse_block(packer, first, end, j, "a scale or an offset that is not finite");
    }
    return SLEY_OK;
}

static sley_status take_chunk(struct packer *packer, int64_t k)
{
    const struct sley_gemm_weights *values = &packer->source->values;
    const int bias = bias_of(packer);
    for (int64_t row = 0; row < sley_min(SLEY_CHUNK, values->k - k); row++) {
        const uint8_t *bytes = (const uint8_t *)values->data + (k + row) * values->stride_k +
                               packer->col * values->stride_n;
        for (int64_t j = 0; j < packer->cols; j++) {
            const uint8_t byte = bytes[j * values->stride_n];
            packer->integers[row][j] = (uint8_t)(byte + bias);
            if (packer->integers[row][j] > (uint32_t)packer->levels)
                return sley_fail(SLEY_EINVAL,
                                 "%s has %d at [%" PRId64 ",%" PRId64 "]; int4 in %s is from %d "
                                 "to %d",
                                 packer->name, bias ? (int8_t)byte : byte, k + row, packer->col + j,
                                 sley_dtype_name(values->dtype), -bias, packer->levels - bias);
        }
    }
    return SLEY_OK;
}

static void write_chunk(const struct packer *packer, int64_t k)
{
    const struct sley_gemm_weights *packed = packer->packed;
    const int bits = sley_weight_bits(packed);
    for (int j = 0; j < UNIT; j += COLUMNS) {
        char *head = head_of(packed, k, packer->col + j);
        memcpy(head, &packer->scale[j], SLEY_LINE);
        memcpy(head + SLEY_LINE, &packer->offset[j], SLEY_LINE);
        for (int first = 0; first < SLEY_CHUNK; first += 32 / bits) {
            uint32_t words[COLUMNS] = {0};
            for (int row = first; row < first + 32 / bits; row++) {
                const int shift = shift_of(bits, row);
                VECTORISE
                for (int i = 0; i < COLUMNS; i++)
                    words[i] |= packer->integers[row][j + i] << shift;
            }
            memcpy(line_of(packed, head, k + first), words, SLEY_LINE);
        }
    }
}

static sley_status pack_block(struct packer *packer, int64_t first, int64_t end)
{
    const bool given = sley_dtype_size(packer->source->values.dtype) == 1;
    sley_status st = given ? take_scales(packer, first, end) : measure_block(packer, first, end);
    for (int64_t k = first; st == SLEY_OK && k < end; k += SLEY_CHUNK) {
        if (end - k < SLEY_CHUNK || packer->cols < UNIT)
            memset(packer->integers, 0, sizeof packer->integers);
        if (given)
            st = take_chunk(packer, k);
        else
            round_chunk(packer, k);
        write_chunk(packer, k);
    }
    return st;
}

sley_status sley_quantise(const struct sley_gemm_kernels *kernels,
                          const struct sley_gemm_weights *packed,
                          const struct sley_quantise_source *source, const char *name)
{
    struct packer packer = {.kernels = kernels,
                            .packed = packed,
                            .source = source,
                            .name = name,
                            .levels = (1 << sley_weight_bits(packed)) - 1};
    sley_status st = SLEY_OK;
    for (int64_t first = 0, end = 0; st == SLEY_OK && first < packed->k; first = end) {
        end = first + sley_min(source->block, packed->k - first);
        for (packer.col = 0; st == SLEY_OK && packer.col < packed->n; packer.col += UNIT) {
            packer.cols = sley_min(UNIT, packed->n - packer.col);
            st = pack_block(&packer, first, end);
        }
    }
    return st;
}
