#include "kernel/gemm_plan.h"

/* The weights that are fetched ahead while as many are computed. */
#define BLOCK_BYTES (32 << 10)

/* What the dot kernel's strip of x may take of the level 1 cache. */
#define DOT_STRIP_BYTES (20 << 10)

/* Rows of [K,N] that the sweep reads at once, at least. Each is a stream, and they often share a
 * cache set. */
#define SWEEP_DEPTH 8

static enum sley_method choose_method(const struct sley_gemm_format *format,
                                      const struct sley_gemm_tile *tile, bool ragged)
{
    const struct sley_gemm_weights *weights = tile->weights;
    if (weights->packed)
        return SLEY_METHOD_PACKED;
    if (ragged)
        return SLEY_METHOD_PACK;
    if (weights->stride_n == 1 && tile->rows <= format->sweep_rows)
        return SLEY_METHOD_SWEEP;
    if (weights->stride_k == 1 && tile->rows <= format->dot_rows &&
        weights->k * format->size >= SLEY_LINE)
        return SLEY_METHOD_DOT;
    return SLEY_METHOD_PACK;
}

/* The depth that cuts K into the fewest blocks of whole lines within `limit`, evenly. */
static int even_depth(const struct sley_gemm_format *format, int64_t k, int64_t limit)
{
    int64_t line = SLEY_LINE / format->size;
    int64_t lines = sley_div_up(k, line);
    return (int)(sley_div_up(lines, sley_div_up(lines, sley_max(limit / line, 1))) * line);
}

/* The multiple of `unit` columns that is nearest above BLOCK_BYTES at the plan's depth. */
static int block_width(const struct sley_plan *plan, int unit)
{
    return (int)sley_round_up(sley_div_up(BLOCK_BYTES, plan->depth * plan->format->size), unit);
}

static void plan_sweep(struct sley_plan *plan, int64_t cols)
{
    plan->convert_x = plan->format->size != sizeof(float);
    plan->width = plan->step = (int)cols;
    plan->depth =
        (int)sley_round_up(sley_div_up(BLOCK_BYTES, cols * plan->format->size), SWEEP_DEPTH);
}

static void plan_dot(struct sley_plan *plan, const struct sley_gemm_tile *tile, int x_size)
{
    int64_t strip_rows = sley_div_up(tile->rows, plan->strips);
    int64_t limit = sley_min(DOT_STRIP_BYTES / (strip_rows * x_size),
                             SLEY_PLAN_MAX_DOT_BYTES / plan->format->size);
    plan->depth = even_depth(plan->format, tile->weights->k, limit);
    plan->width = plan->step = block_width(plan, 2 * SLEY_DOT_COLUMN_UNIT);
}

static void plan_panels(struct sley_plan *plan, const struct sley_gemm_kernels *kernels,
                        const struct sley_gemm_tile *tile, int x_size)
{
    const struct sley_gemm_format *format = plan->format;
    int64_t limit = sley_min(format->max_depth, kernels->x_block_bytes / (tile->rows * x_size));
    /* A deep block of [K,N] has short runs, and with the usual strides they crowd into a few cache
     * sets. Only many rows repay that, by passing over their sums less often. */
    if (plan->method == SLEY_METHOD_PACK && tile->weights->stride_n == 1)
        limit = sley_min(limit, tile->rows <= 48 ? 64 : 256);
    plan->widen = format->widen && tile->rows > format->widen_rows;
    plan->depth = even_depth(format, tile->weights->k, limit);
    plan->width = block_width(plan, SLEY_GEMM_COLUMN_UNIT);
    plan->step = kernels->panel_columns((int)(tile->rows / plan->strips));
}

struct sley_plan sley_plan_tile(const struct sley_gemm_kernels *kernels,
                                const struct sley_gemm_tile *tile, int64_t cols, bool ragged)
{
    const struct sley_gemm_format *format = sley_gemm_format_of(kernels, tile->weights->dtype);
    struct sley_plan plan = {
        .format = format,
        .method = choose_method(format, tile, ragged),
        .convert_x = !format->native_x,
        .strips = (int)sley_div_up(tile->rows, kernels->strip_rows),
    };
    int x_size = format->native_x ? format->size : (int)sizeof(float);
    if (plan.method == SLEY_METHOD_SWEEP)
        plan_sweep(&plan, cols);
    else if (plan.method == SLEY_METHOD_DOT)
        plan_dot(&plan, tile, x_size);
    else
        plan_panels(&plan, kernels, tile, x_size);
    return plan;
}
