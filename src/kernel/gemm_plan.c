#include "kernel/gemm_plan.h"

#include "kernel/gemm_pack.h"
#include "kernel/lossless.h"

/* The weights that are fetched ahead while as many are computed. */
#define BLOCK_BYTES (32 << 10)

/* What the dot kernel's strip of x may take of the level 1 cache. */
#define DOT_STRIP_BYTES (20 << 10)

/* The longest run of a column in one of its blocks. */
#define DOT_COLUMN_BYTES 4096

/* A deep block of [K,N] has short runs, which the usual strides crowd into a few cache sets. Only
 * more than a few rows repay twice the depth, by passing over their sums less often. */
#define KN_DEPTH 192
#define KN_FEW_ROWS 48

static enum sley_method choose_method(const struct sley_gemm_format *format,
                                      const struct sley_gemm_tile *tile, bool ragged)
{
    const struct sley_gemm_weights *weights = tile->weights;
    if (sley_is_quantised(weights))
        return SLEY_METHOD_INTEGER;
    if (weights->packed)
        return weights->format == SLEY_WEIGHTS_LOSSLESS ? SLEY_METHOD_CODED : SLEY_METHOD_PACKED;
    if (weights->stride_n == 1 && !ragged && tile->rows <= format->sweep_rows)
        return SLEY_METHOD_SWEEP;
    if (weights->stride_k == 1 && tile->rows <= format->dot_rows &&
        weights->k * format->size >= SLEY_LINE)
        return SLEY_METHOD_DOT;
    return SLEY_METHOD_PACK;
}

/* The depth that cuts K into the fewest blocks within `limit`, evenly. They hold whole
 * lines, and part no rows that share a scale. */
static int even_depth(const struct sley_plan *plan, int64_t k, int64_t limit)
{
    int64_t line = plan->integers ? plan->block : SLEY_LINE / plan->format->size;
    int64_t lines = sley_div_up(k, line);
    return (int)(sley_div_up(lines, sley_div_up(lines, sley_max(limit / line, 1))) * line);
}

/* The multiple of `unit` columns that is nearest above BLOCK_BYTES at the plan's depth. */
static int block_width(const struct sley_plan *plan, const struct sley_gemm_tile *tile, int unit)
{
    const int64_t bytes = sley_unit_bytes(tile->weights, plan->depth) / SLEY_PANEL_COLUMNS;
    return (int)sley_round_up(sley_div_up(BLOCK_BYTES, bytes), unit);
}

/* What limits the blocks, whichever the method. */
struct limits {
    int vectors;     /* of sums in a row of a strip */
    int x_size;      /* of an element as the kernel takes it */
    int64_t x_depth; /* at which a block of x fills its share of the level 2 cache */
};

/* One call takes all the columns, and as much of K as it can. */
static void plan_streams(struct sley_plan *plan, const struct sley_gemm_tile *tile, int64_t cols,
                         struct limits limits)
{
    plan->streams = true;
    plan->depth = even_depth(plan, tile->weights->k, limits.x_depth);
    plan->width = plan->step = (int)cols;
}

static void plan_dot(struct sley_plan *plan, const struct sley_gemm_tile *tile,
                     struct limits limits)
{
    int64_t strip_rows = sley_div_up(tile->rows, plan->strips);
    int64_t limit = sley_min(DOT_STRIP_BYTES / (strip_rows * limits.x_size),
                             DOT_COLUMN_BYTES / plan->format->size);
    plan->depth = even_depth(plan, tile->weights->k, sley_min(limit, limits.x_depth));
    plan->width = plan->step = block_width(plan, tile, SLEY_LINE_WORDS);
}

static void plan_panels(struct sley_plan *plan, const struct sley_gemm_tile *tile,
                        struct limits limits)
{
    const struct sley_gemm_format *format = plan->format;
    const struct sley_gemm_weights *weights = tile->weights;
    int64_t limit = sley_min(SLEY_BLOCK_MAX_WORDS * SLEY_WORD / limits.x_size, limits.x_depth);
    if (!weights->packed && weights->stride_n == 1)
        limit = sley_min(limit, tile->rows <= KN_FEW_ROWS ? KN_DEPTH : 2 * KN_DEPTH);
    plan->keeps = plan->strips > 1 && (plan->method == SLEY_METHOD_CODED ||
                                       (plan->convert_x && tile->rows > format->widen_rows));
    plan->depth = even_depth(plan, weights->k, limit);
    /* A block of packed weights must be one run in each of their streams. */
    plan->width = weights->packed && plan->depth < weights->k
                      ? SLEY_GEMM_COLUMN_UNIT
                      : block_width(plan, tile, SLEY_GEMM_COLUMN_UNIT);
}

/* Strips are even, but for a first that decodes for the others. None of several has less than half
 * the most rows. */
static void cut_strips(struct sley_plan *plan, const struct sley_gemm_kernels *kernels, int rows)
{
    const int most = kernels->strip_rows;
    int first = rows / (int)sley_div_up(rows, most);
    if (plan->method == SLEY_METHOD_CODED && kernels->decode_rows > 0 && rows >= most)
        first = (int)sley_min(sley_min(first, kernels->decode_rows), rows - most / 2);
    plan->first_rows = first;
    plan->strips = 1 + (int)sley_div_up(rows - first, most);
}

struct sley_plan sley_plan_span(const struct sley_gemm_kernels *kernels,
                                const struct sley_gemm_tile *tile, int64_t col, int cols)
{
    /* If the sweep cannot read the unit that N ends in, that one is left to a plan of its own. */
    const int64_t units = sley_whole_rows(tile->weights) > 0
                              ? sley_div_up(cols, SLEY_GEMM_COLUMN_UNIT)
                              : sley_min(sley_div_up(cols, SLEY_GEMM_COLUMN_UNIT),
                                         (tile->weights->n - col) / SLEY_GEMM_COLUMN_UNIT);
    const struct sley_gemm_format *format = sley_gemm_format_of(kernels, tile->weights->dtype);
    const enum sley_method method = choose_method(format, tile, units == 0);
    struct sley_plan plan = {
        .format = format,
        .method = method,
        .cols = method == SLEY_METHOD_SWEEP ? (int)units * SLEY_GEMM_COLUMN_UNIT : cols,
        .convert_x = method != SLEY_METHOD_INTEGER && format->convert &&
                     (!format->native_x || method == SLEY_METHOD_SWEEP),
    };
    cut_strips(&plan, kernels, (int)tile->rows);
    struct limits limits = {
        .vectors = kernels->strip_vectors(plan.first_rows),
        .x_size = plan.convert_x ? (int)sizeof(float) : format->size,
    };
    limits.x_depth =
        sley_min(kernels->x_block_bytes, SLEY_PLAN_MAX_X_BYTES) / (tile->rows * limits.x_size);
    if (method == SLEY_METHOD_INTEGER) {
        plan.integers =
            tile->weights->format == SLEY_WEIGHTS_INT8 ? &kernels->int8 : &kernels->int4;
        plan.block = tile->weights->block;
    }
    const int panel_cols = limits.vectors * kernels->lanes;

    if (method == SLEY_METHOD_SWEEP ||
        (method == SLEY_METHOD_DOT && sley_strip_streams(tile->rows, true, limits.vectors))) {
        plan_streams(&plan, tile, plan.cols, limits);
    } else if (method == SLEY_METHOD_DOT) {
        plan_dot(&plan, tile, limits);
    } else {
        if (method == SLEY_METHOD_CODED
                ? sley_coded_streams(tile->rows, panel_cols)
                : tile->weights->packed && sley_strip_streams(tile->rows, false, limits.vectors))
            plan_streams(&plan, tile, SLEY_GEMM_COLUMN_UNIT, limits);
        else
            plan_panels(&plan, tile, limits);
        plan.step = panel_cols;
    }
    return plan;
}
