/* The matmul's one loop nest. From the outside in: spans of columns, blocks along K, blocks along
 * N, steps of columns, strips of rows. While one block of weights is computed, the kernels
 * prefetch the next. */
#include "kernel/gemm_nest.h"

#include "kernel/gemm_pack.h"
#include "kernel/gemm_stage.h"
#include "kernel/lossless.h"

#include <string.h>

#define SPAN 4096 /* columns */
#define UNIT SLEY_GEMM_COLUMN_UNIT
#define UNIT_BYTES (SLEY_UNIT_PANELS * SLEY_KEPT_STRIDE)

struct scratch {
    float bias[SPAN];
    char packed[UNIT_BYTES];
    char kept[UNIT_BYTES];
    struct sley_route w_route, x_route;
    struct sley_coded coded;
    struct sley_stage x;
};

/* Some of a tile's columns, all computed by one plan. */
struct span {
    const struct sley_gemm_kernels *kernels;
    const struct sley_gemm_tile *tile;
    struct scratch *scratch;
    struct sley_plan plan;
    int64_t col; /* in the weights */
    int cols;
    float *out;
    int64_t whole_rows; /* sley_whole_rows() */
};

/* A block of weights, and what is left to prefetch of the next one. */
struct block {
    int64_t k;
    int depth;
    int col, cols; /* within the span */
    struct sley_prefetch ahead;
    int share; /* of `ahead`, for each call of a kernel or of the [K,N] packer */
};

/* Weights as a kernel takes them. */
struct operand {
    sley_strip_kernel *kernel;
    const char *w;
    int64_t stride;
};

size_t sley_nest_scratch_bytes(void)
{
    return sizeof(struct scratch);
}

/* Columns [first, first + cols) of the tile's bias in fp32, with zeros to the end of the unit. */
static void load_bias(float *dst, const struct sley_gemm_kernels *kernels,
                      const struct sley_gemm_tile *tile, int64_t first, int64_t cols)
{
    if (!tile->bias) {
        memset(dst, 0, sley_round_up(cols, UNIT) * sizeof(float));
        return;
    }
    const int64_t step = tile->bias_stride * (int64_t)sley_dtype_size(tile->bias_dtype);
    for (int64_t j = 0; j < cols; j += UNIT)
        sley_gather_floats(kernels, dst + j,
                           (const char *)tile->bias + (tile->col + first + j) * step,
                           tile->bias_dtype, tile->bias_stride, sley_min(UNIT, cols - j));
}

static const char *weights_at(const struct span *span, int64_t k, int col)
{
    const struct sley_gemm_weights *weights = span->tile->weights;
    const struct sley_gemm_format *format = span->plan.format;
    const char *data = weights->data;
    int64_t n = span->col + col;
    if (weights->packed)
        return data + sley_packed_offset(weights, k, n);
    return data + (k * weights->stride_k + n * weights->stride_n) * format->size;
}

/* Bytes of a run, with the line that it may spill into. */
static int64_t run_bytes(const void *start, int64_t stride, int64_t bytes)
{
    return bytes + (((uintptr_t)start | (uintptr_t)stride) % SLEY_LINE != 0);
}

/* The route stays empty if no block follows the first, or if the weights have no dense runs. */
static void route_weights(const struct span *span)
{
    const struct sley_gemm_weights *weights = span->tile->weights;
    const struct sley_plan *plan = &span->plan;
    const int size = plan->format->size;
    const int64_t depth = sley_min(plan->depth, weights->k);
    const int64_t width = sley_min(plan->width, span->cols);
    struct sley_route *route = &span->scratch->w_route;

    route->count = 0;
    if (plan->streams || (depth == weights->k && width == span->cols))
        return;
    if (weights->packed) {
        int streams = plan->method == SLEY_METHOD_CODED ? SLEY_CODED_STREAMS : SLEY_UNIT_PANELS;
        if (plan->method == SLEY_METHOD_PACKED && span->cols <= SLEY_PANEL_COLUMNS)
            streams = 1;
        sley_route_plan(route, streams, sley_div_up(width, UNIT) * sley_unit_bytes(weights, depth),
                        sley_stream_bytes(weights));
    } else if (weights->stride_n == 1) {
        int64_t stride = weights->stride_k * size;
        sley_route_plan(route, depth, run_bytes(weights->data, stride, width * size), stride);
    } else if (weights->stride_k == 1) {
        int64_t stride = weights->stride_n * size;
        sley_route_plan(route, width, run_bytes(weights->data, stride, depth * size), stride);
    }
}

static void route_x(const struct span *span)
{
    const struct sley_gemm_tile *tile = span->tile;
    const int64_t bytes = sley_min(span->plan.depth, tile->weights->k) * span->plan.format->size;
    span->scratch->x_route.count = 0;
    if (span->plan.strips > 1 && tile->x_stride == 1) {
        /* Rows are nearly always evenly spaced. If not, some prefetches are wasted. */
        int64_t stride = (int64_t)((uintptr_t)tile->x[1] - (uintptr_t)tile->x[0]);
        sley_route_plan(&span->scratch->x_route, span->kernels->strip_rows,
                        run_bytes(tile->x[0], stride, bytes), stride);
    }
}

static struct sley_prefetch whole_route(const struct sley_route *route, const char *base)
{
    return (struct sley_prefetch){base, route->offsets, route->offsets + route->count, 0};
}

static struct sley_prefetch take_share(struct block *block)
{
    struct sley_prefetch share = block->ahead;
    block->ahead.next += sley_min(block->share, share.end - share.next);
    share.end = block->ahead.next;
    return share;
}

static struct operand prepare_coded(const struct span *span, const struct block *block, int col)
{
    const struct sley_gemm_format *format = span->plan.format;
    span->scratch->coded = sley_coded_at(span->tile->weights, block->k, span->col + col);
    return (struct operand){span->plan.keeps ? format->keep_coded : format->coded,
                            span->scratch->coded.codes, 0};
}

/* The last rows of weights cannot be read in whole units, so the sweep is given a copy. */
static struct operand prepare_sweep(const struct span *span, const struct block *block, int col)
{
    const struct sley_gemm_weights *weights = span->tile->weights;
    const struct sley_gemm_format *format = span->plan.format;
    const char *w = weights_at(span, block->k, col);
    const int64_t stride = weights->stride_k * format->size;
    const int64_t cols = weights->n - span->col;
    if (block->k < span->whole_rows || cols >= span->cols)
        return (struct operand){format->sweep, w, stride};
    const int64_t pitch = span->cols * format->size;
    memset(span->scratch->packed, 0, block->depth * pitch);
    for (int row = 0; row < block->depth; row++)
        memcpy(span->scratch->packed + row * pitch, w + row * stride, cols * format->size);
    return (struct operand){format->sweep, span->scratch->packed, pitch};
}

/* As many rows of [K,N] as allow it are packed as if N were whole units. */
static void pack_step(const struct span *span, struct block *block, int col, int64_t stride)
{
    const struct sley_gemm_format *format = span->plan.format;
    struct sley_gemm_weights weights = *span->tile->weights;
    const int64_t n = weights.n;
    const int64_t first = span->col + col;
    const struct sley_prefetch ahead = weights.stride_n == 1 ? take_share(block) : SLEY_NO_PREFETCH;
    int64_t whole = block->depth;
    if (first + UNIT > n)
        whole = sley_max(0, sley_min(whole, span->whole_rows - block->k)) / 2 * 2;
    weights.n = sley_max(n, first + UNIT);
    if (whole > 0)
        sley_pack_unit(format, span->scratch->packed, stride, &weights, block->k, whole, first,
                       ahead);
    if (whole < block->depth)
        sley_pack_unit(format, span->scratch->packed + sley_panel_bytes(format, whole), stride,
                       span->tile->weights, block->k + whole, block->depth - whole, first,
                       SLEY_NO_PREFETCH);
}

/* The weights for one step of columns, packed if the plan says so. */
static struct operand prepare_step(const struct span *span, struct block *block, int col)
{
    const struct sley_gemm_weights *weights = span->tile->weights;
    const struct sley_plan *plan = &span->plan;
    const struct sley_gemm_format *format = plan->format;
    if (plan->method == SLEY_METHOD_CODED)
        return prepare_coded(span, block, col);
    if (plan->method == SLEY_METHOD_SWEEP)
        return prepare_sweep(span, block, col);
    const char *w = weights_at(span, block->k, col);
    if (plan->method == SLEY_METHOD_INTEGER)
        return (struct operand){plan->integers->panel, w, sley_stream_bytes(weights)};
    if (plan->method == SLEY_METHOD_DOT)
        return (struct operand){format->dot, w, weights->stride_n * format->size};

    int64_t stride = weights->packed ? sley_stream_bytes(weights)
                                     : sley_odd_lines(sley_panel_bytes(format, block->depth));
    if (plan->method == SLEY_METHOD_PACK) {
        if (col % UNIT == 0)
            pack_step(span, block, col, stride);
        w = span->scratch->packed + col % UNIT / SLEY_PANEL_COLUMNS * stride;
    }
    return (struct operand){plan->keeps ? format->keep_panel : format->panel, w, stride};
}

/* Have the strips after the first read the weights that it kept. */
static sley_strip_kernel *read_kept(const struct span *span, struct sley_strip *strip)
{
    strip->w = strip->kept;
    strip->w_stride = SLEY_KEPT_STRIDE;
    if (!span->plan.convert_x)
        return span->plan.format->panel;
    /* Widened panels keep their padding, which can change the sign of a zero. */
    strip->depth += strip->depth % 2;
    return span->kernels->f32->panel;
}

/* All strips, for one step of columns. */
static void run_step(const struct span *span, struct block *block, int col)
{
    const struct sley_plan *plan = &span->plan;
    struct scratch *scratch = span->scratch;
    const int rows = (int)span->tile->rows;
    const int64_t out_stride = span->tile->out_stride;
    struct operand operand = prepare_step(span, block, col);
    struct sley_strip strip = {
        .cols = (int)sley_min(plan->step, block->col + block->cols - col),
        .depth = block->depth,
        .w = operand.w,
        .w_stride = operand.stride,
        .coded = &scratch->coded,
        .block = plan->block,
        .kept = scratch->kept,
        .start_stride = block->k == 0 ? 0 : out_stride,
        .out_stride = out_stride,
    };
    const int others = (int)sley_max(plan->strips - 1, 1);
    const int height = (rows - plan->first_rows) / others;
    const int shorter = plan->strips - (rows - plan->first_rows) % others;
    for (int index = 0, row = 0; row < rows; index++, row += strip.rows) {
        strip.rows = index == 0 ? plan->first_rows : height + (index >= shorter);
        const int next_row = row + strip.rows < rows ? row + strip.rows : 0;
        if (col == 0) {
            sley_stage_rows(&scratch->x, plan, row, strip.rows);
            strip.next_x = next_row > 0
                               ? whole_route(&scratch->x_route, scratch->x.source[next_row])
                               : SLEY_NO_PREFETCH;
        }
        strip.x = &scratch->x.ready[row];
        strip.out = span->out + row * out_stride + col;
        strip.start = block->k == 0 ? scratch->bias + col : strip.out;
        strip.next_out = span->out + next_row * out_stride + col + (next_row > 0 ? 0 : plan->step);
        strip.next_w = take_share(block);
        operand.kernel(&strip);
        if (index == 0 && plan->keeps)
            operand.kernel = read_kept(span, &strip);
    }
}

static void run_block(const struct span *span, struct block block)
{
    const struct sley_plan *plan = &span->plan;
    const bool row_ends = block.col + block.cols == span->cols;
    const int64_t next_k = row_ends ? block.k + block.depth : block.k;
    const struct sley_route *route = &span->scratch->w_route;
    block.ahead = whole_route(route, NULL);
    if (next_k < span->tile->weights->k)
        block.ahead.base = weights_at(span, next_k, row_ends ? 0 : block.col + block.cols);
    else
        block.ahead.end = block.ahead.next;
    int64_t calls = sley_div_up(block.cols, plan->step) * plan->strips;
    if (plan->method == SLEY_METHOD_PACK && span->tile->weights->stride_n == 1)
        calls += sley_div_up(block.cols, UNIT);
    block.share = (int)sley_div_up(route->count, calls);

    for (int col = block.col; col < block.col + block.cols; col += plan->step)
        run_step(span, &block, col);
}

static void run_span(struct span *span)
{
    const int64_t k = span->tile->weights->k;
    struct block block = {0};
    route_weights(span);
    route_x(span);
    for (block.k = 0; block.k < k; block.k += block.depth) {
        const bool stops = span->plan.method == SLEY_METHOD_SWEEP && block.k < span->whole_rows;
        block.depth = (int)sley_min(span->plan.depth, (stops ? span->whole_rows : k) - block.k);
        sley_stage_block(&span->scratch->x, span->kernels, &span->plan, span->tile, block.k,
                         block.depth);
        for (block.col = 0; block.col < span->cols; block.col += block.cols) {
            block.cols = (int)sley_min(span->plan.width, span->cols - block.col);
            run_block(span, block);
        }
    }
}

void sley_nest_run(const struct sley_family *family, const struct sley_gemm_tile *tile,
                   void *scratch)
{
    const struct sley_gemm_weights *weights = tile->weights;
    struct span span = {.kernels = family->gemm,
                        .tile = tile,
                        .scratch = scratch,
                        .whole_rows = sley_whole_rows(weights)};
    for (int64_t first = 0; first < tile->cols; first += span.cols) {
        span.col = tile->col + first;
        span.cols = (int)sley_min(SPAN, tile->cols - first);
        span.out = tile->out + first;
        load_bias(span.scratch->bias, span.kernels, tile, first, span.cols);
        if (weights->k == 0) {
            for (int64_t row = 0; row < tile->rows; row++)
                memcpy(span.out + row * tile->out_stride, span.scratch->bias,
                       span.cols * sizeof(float));
            continue;
        }
        span.plan = sley_plan_span(span.kernels, tile, span.col, span.cols);
        span.cols = span.plan.cols;
        run_span(&span);
    }
}
