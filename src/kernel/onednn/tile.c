/* From the outside in: blocks along K, for each of which x is copied once, then units of columns.
 *
 * A unit's weights are copied too, even packed ones. AMX needs two panels at once to be kept busy,
 * and oneDNN has no layout for panels that lie as far apart as Sley's do. The copy is the one pass
 * that reads them from memory, and leaves them in cache for all the rows. */
#include "kernel/onednn/tile.h"

#include "kernel/gemm_nest.h"
#include "kernel/gemm_pack.h"

#include <string.h>

#define UNIT SLEY_GEMM_COLUMN_UNIT
#define PANEL_BYTES ((SLEY_BLOCK_MAX_LINES * SLEY_LINE_WORDS + 1) * SLEY_LINE)
#define PREFETCH_BYTES (8 * SLEY_LINE)

struct scratch {
    struct sley_block_memory block;
    char packed[SLEY_UNIT_PANELS * PANEL_BYTES];
    char widened[SLEY_UNIT_PANELS * PANEL_BYTES];
};

/* One block along K. */
struct pass {
    const struct sley_gemm_tile *tile;
    const struct sley_gemm_kernels *kernels;
    const struct sley_gemm_format *format; /* of the operands as they come */
    struct scratch *scratch;
    struct sley_block_shape shape;
    bool widen;
    int64_t k, depth;
};

/* A unit's panels. */
struct panels {
    const char *first;
    int64_t stride;
    int64_t words;
};

size_t sley_dnnl_scratch_bytes(void)
{
    return sley_max(sizeof(struct scratch), (int64_t)sley_nest_scratch_bytes());
}

/* `count` elements of a row, from the pass's element `first`, to their place in `row`. A run to be
 * widened fits in a line. */
static void copy_run(const struct pass *pass, char *row, const char *x, int64_t first,
                     int64_t count)
{
    const int size = pass->format->size;
    const int64_t stride = pass->tile->x_stride;
    const char *src = x + (pass->k + first) * stride * size;
    if (!pass->widen) {
        sley_gather_strided(row + first * size, src, stride, count, size);
        return;
    }
    float wide[UNIT];
    sley_gather_floats(pass->kernels, wide, src, pass->tile->weights->dtype, stride, count);
    memcpy(row + first * sizeof(float), wide, count * sizeof(float));
}

/* Strided rows probably share cache lines, so they are copied a line of each at a time. */
static void copy_x(const struct pass *pass)
{
    const struct sley_gemm_tile *tile = pass->tile;
    char *rows = pass->scratch->block.x;
    const int64_t pitch = pass->shape.lines * SLEY_LINE;
    const int64_t used = pass->depth * (int64_t)sley_dtype_size(pass->shape.dtype);
    const int64_t run =
        tile->x_stride == 1 && !pass->widen ? pass->depth : SLEY_LINE / pass->format->size;
    for (int64_t first = 0; first < pass->depth; first += run)
        for (int64_t i = 0; i < tile->rows; i++)
            copy_run(pass, rows + i * pitch, tile->x[i], first, sley_min(run, pass->depth - first));
    for (int64_t i = 0; i < tile->rows; i++)
        memset(rows + i * pitch + used, 0, pitch - used);
    memset(rows + tile->rows * pitch, 0, (pass->shape.rows - tile->rows) * pitch);
}

static struct panels find_panels(const struct pass *pass, int64_t col)
{
    const struct sley_gemm_weights *weights = pass->tile->weights;
    const struct sley_gemm_format *format = pass->format;
    const int64_t words = sley_gemm_words(format, pass->depth);
    if (weights->packed)
        return (struct panels){(const char *)weights->data +
                                   sley_packed_offset(weights, pass->k, col),
                               sley_stream_bytes(weights), words};
    sley_pack_unit(format, pass->scratch->packed, PANEL_BYTES, weights, pass->k, pass->depth, col,
                   SLEY_NO_PREFETCH);
    return (struct panels){pass->scratch->packed, PANEL_BYTES, words};
}

static struct panels widen_panels(const struct pass *pass, struct panels narrow)
{
    char *wide = pass->scratch->widened;
    for (int64_t p = 0; p < SLEY_UNIT_PANELS; p++)
        pass->format->widen(wide + p * PANEL_BYTES, narrow.first + p * narrow.stride,
                            (int)narrow.words);
    return (struct panels){wide, PANEL_BYTES, 2 * narrow.words};
}

/* A line of fp16 has the values at k and then those at k + 1; oneDNN takes them in pairs. */
static void pair_up(char *dst, const char *line)
{
    uint16_t halves[2][SLEY_PANEL_COLUMNS], pairs[SLEY_PANEL_COLUMNS][2];
    memcpy(halves, line, SLEY_LINE);
    for (int j = 0; j < SLEY_PANEL_COLUMNS; j++) {
        pairs[j][0] = halves[0][j];
        pairs[j][1] = halves[1][j];
    }
    memcpy(dst, pairs, SLEY_LINE);
}

static void copy_weights(const struct pass *pass, int64_t col)
{
    struct sley_block_memory *block = &pass->scratch->block;
    struct panels panels = find_panels(pass, col);
    if (pass->widen)
        panels = widen_panels(pass, panels);
    const bool halves = pass->shape.dtype == SLEY_F16;
    for (int64_t word = 0; word < panels.words; word++) {
        for (int64_t p = 0; p < SLEY_UNIT_PANELS; p++) {
            const char *line = panels.first + p * panels.stride + word * SLEY_LINE;
            __builtin_prefetch(line + PREFETCH_BYTES);
            if (halves)
                pair_up(&block->weights[word][p * SLEY_LINE], line);
            else
                memcpy(&block->weights[word][p * SLEY_LINE], line, SLEY_LINE);
        }
    }
    for (int64_t word = panels.words; word < pass->shape.lines * SLEY_LINE_WORDS; word++)
        memset(block->weights[word], 0, sizeof block->weights[word]);
}

static void add_row(float *restrict out, const float *restrict sums, int64_t cols)
{
    for (int64_t j = 0; j < cols; j++)
        out[j] += sums[j];
}

static int run_pass(const struct pass *pass, const struct sley_dnnl *dnnl)
{
    const struct sley_gemm_tile *tile = pass->tile;
    struct sley_block_memory *memory = &pass->scratch->block;
    struct sley_block block;
    int st = sley_block_open(&block, dnnl, pass->shape, memory);
    if (st == DNNL_SUCCESS)
        copy_x(pass);
    for (int64_t col = 0; col < tile->cols && st == DNNL_SUCCESS; col += UNIT) {
        copy_weights(pass, tile->col + col);
        st = sley_block_multiply(&block);
        for (int64_t i = 0; i < tile->rows; i++)
            add_row(tile->out + i * tile->out_stride + col, memory->sums[i],
                    sley_min(UNIT, tile->cols - col));
    }
    sley_block_close(&block);
    return st;
}

/* The tile as it would be with no K. */
static void write_bias(const struct sley_family *family, struct sley_gemm_tile tile, void *scratch)
{
    struct sley_gemm_weights none = *tile.weights;
    none.k = 0;
    tile.weights = &none;
    sley_nest_run(family, &tile, scratch);
}

int sley_dnnl_run(const struct sley_dnnl *dnnl, sley_dtype dtype, const struct sley_family *family,
                  const struct sley_gemm_tile *tile, void *scratch)
{
    const struct sley_gemm_weights *weights = tile->weights;
    const int64_t size = (int64_t)sley_dtype_size(dtype);
    struct pass pass = {
        .tile = tile,
        .kernels = family->gemm,
        .format = sley_gemm_format_of(family->gemm, weights->dtype),
        .scratch = scratch,
        .shape = {dtype, (int)sley_round_up(tile->rows, SLEY_BLOCK_ROW_UNIT), 0},
        .widen = dtype != weights->dtype,
    };
    write_bias(family, *tile, scratch);

    const struct sley_dnnl_caller caller = sley_dnnl_enter(dnnl);
    int st = DNNL_SUCCESS;
    for (; pass.k < weights->k && st == DNNL_SUCCESS; pass.k += pass.depth) {
        pass.depth = sley_min(weights->k - pass.k, SLEY_BLOCK_MAX_LINES * SLEY_LINE / size);
        pass.shape.lines = (int)(sley_odd_lines(pass.depth * size) / SLEY_LINE);
        st = run_pass(&pass, dnnl);
    }
    sley_dnnl_leave(dnnl, caller);
    return st;
}
