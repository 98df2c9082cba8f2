#include "kernel/gemm_stage.h"

#include "kernel/gemm_pack.h"

#include <string.h>

#define PAGE 4096

/* From this many rows, x is worth transposing in vectors, or copying to dodge cache conflicts. */
#define MANY_ROWS 16

static int64_t row_distance(const struct sley_gemm_tile *tile, int64_t row)
{
    return (int64_t)((uintptr_t)tile->x[row] - (uintptr_t)tile->x[0]);
}

static bool is_transposed(const struct sley_gemm_tile *tile, int size)
{
    for (int64_t row = 1; row < tile->rows; row++)
        if (row_distance(tile, row) != row * size)
            return false;
    return tile->rows >= MANY_ROWS;
}

/* Transposed x is laid out like [K,N] weights. Packing it gives squares of words, a column for
 * each row of x, and the other packer transposes those. `format` only moves the bits. */
static void gather_transposed(char *dst, int64_t pitch, const struct sley_gemm_format *format,
                              const struct sley_gemm_tile *tile, int64_t k, int64_t depth)
{
    const struct sley_gemm_weights x = {
        .data = tile->x[0], .n = tile->rows, .stride_k = tile->x_stride, .stride_n = 1};
    _Alignas(SLEY_LINE) char squares[SLEY_UNIT_PANELS][SLEY_LINE_WORDS * SLEY_LINE] = {{0}};
    _Alignas(SLEY_LINE) char lines[SLEY_GEMM_COLUMN_UNIT][SLEY_LINE];
    for (int64_t first = 0; first < tile->rows; first += SLEY_GEMM_COLUMN_UNIT) {
        int64_t rows = sley_min(SLEY_GEMM_COLUMN_UNIT, tile->rows - first);
        sley_pack_unit(format, squares[0], sizeof squares[0], &x, k, depth, first,
                       SLEY_NO_PREFETCH);
        for (int64_t row = 0; row < rows; row += SLEY_PANEL_COLUMNS)
            format->pack_nk(lines[row], squares[row / SLEY_PANEL_COLUMNS], SLEY_LINE, 1);
        for (int64_t row = 0; row < rows; row++)
            memcpy(dst + (first + row) * pitch, lines[row], SLEY_LINE);
    }
}

/* A line of every row at a time, since neighbouring rows probably share cache lines. */
static void gather_block(struct sley_stage *stage, const struct sley_gemm_kernels *kernels,
                         const struct sley_gemm_tile *tile, int64_t k, int size)
{
    const int64_t pitch = sley_odd_lines(stage->depth * size);
    const bool transposed = is_transposed(tile, size);
    for (int64_t done = 0; done < stage->depth; done += SLEY_LINE / size) {
        char *dst = stage->gathered + done * size;
        int64_t count = sley_min(stage->depth - done, SLEY_LINE / size);
        if (transposed) {
            gather_transposed(dst, pitch, size == 2 ? kernels->bf16 : kernels->f32, tile, k + done,
                              count);
            continue;
        }
        for (int64_t row = 0; row < tile->rows; row++)
            sley_gather_strided(dst + row * pitch,
                                (const char *)tile->x[row] + (k + done) * tile->x_stride * size,
                                tile->x_stride, count, size);
    }
    for (int64_t row = 0; row < tile->rows; row++)
        stage->source[row] = stage->gathered + row * pitch;
}

void sley_stage_block(struct sley_stage *stage, const struct sley_gemm_kernels *kernels,
                      const struct sley_plan *plan, const struct sley_gemm_tile *tile, int64_t k,
                      int depth)
{
    const int size = plan->format->size;
    stage->depth = depth;
    stage->copies =
        plan->convert_x || plan->method == SLEY_METHOD_DOT || depth * size % SLEY_WORD != 0;
    if (tile->x_stride != 1) {
        gather_block(stage, kernels, tile, k, size);
        return;
    }
    for (int64_t row = 0; row < tile->rows; row++)
        stage->source[row] = (const char *)tile->x[row] + k * size;
    /* Rows whole pages apart would evict one another from the level 2 cache. */
    if (tile->rows >= MANY_ROWS && row_distance(tile, 1) % PAGE == 0)
        stage->copies = true;
}

static void copy_lines(char *dst, const char *src, int lines)
{
    memcpy(dst, src, (size_t)lines * SLEY_LINE);
}

/* Returns the end of what it wrote. */
static char *round_row(char *dst, const char *src, const struct sley_plan *plan, int depth)
{
    const struct sley_gemm_format *format = plan->format;
    for (int done = 0; done < depth; done += plan->block) {
        _Alignas(SLEY_LINE) float values[SLEY_MAX_BLOCK];
        char padded[SLEY_MAX_BLOCK * sizeof(float)];
        const int count = (int)sley_min(plan->block, depth - done);
        const int whole = (int)sley_round_up(count, SLEY_CHUNK);
        const char *block = src + (int64_t)done * format->size;
        if (count < whole) {
            memset(padded, 0, (size_t)whole * format->size);
            block = memcpy(padded, block, (size_t)count * format->size);
        }
        (format->convert ? format->convert : copy_lines)((char *)values, block,
                                                         whole * format->size / SLEY_LINE);
        dst = plan->integers->round_x(dst, values, whole);
    }
    return dst;
}

/* Rows come in order, so each follows the last. */
static void round_rows(struct sley_stage *stage, const struct sley_plan *plan, int first, int count)
{
    if (first == 0)
        stage->next = stage->staged;
    for (int row = first; row < first + count; row++) {
        stage->ready[row] = stage->next;
        const char *end = round_row(stage->next, stage->source[row], plan, stage->depth);
        stage->next += sley_odd_lines(end - stage->next);
    }
}

void sley_stage_rows(struct sley_stage *stage, const struct sley_plan *plan, int first, int count)
{
    if (plan->integers) {
        round_rows(stage, plan, first, count);
        return;
    }
    if (!stage->copies) {
        memcpy(&stage->ready[first], &stage->source[first], count * sizeof stage->ready[0]);
        return;
    }
    const bool dot = plan->method == SLEY_METHOD_DOT;
    void (*transform)(char *, const char *, int) = copy_lines;
    if (plan->convert_x)
        transform = dot ? plan->format->widen : plan->format->convert;
    const int lines = stage->depth * plan->format->size / SLEY_LINE;
    const int rest = stage->depth * plan->format->size % SLEY_LINE;
    const int64_t line_bytes = plan->convert_x ? 2 * SLEY_LINE : SLEY_LINE;
    const int64_t pitch = sley_odd_lines((lines + (rest > 0)) * line_bytes);

    for (int row = first; row < first + count; row++) {
        char *dst = stage->staged + row * pitch;
        stage->ready[row] = dst;
        transform(dst, stage->source[row], lines);
        if (rest > 0) {
            char last[SLEY_LINE] = {0};
            memcpy(last + (dot ? SLEY_LINE - rest : 0), stage->source[row] + lines * SLEY_LINE,
                   rest);
            transform(dst + lines * line_bytes, last, 1);
        }
    }
}
