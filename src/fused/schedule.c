#include "fused/schedule.h"

/* Tall tiles read the weights fewer times, and wide ones repack x fewer times. */
#define MAX_TILE_ROWS 192
#define ROW_UNIT 12 /* whole register tiles for the kernels */

/* With fewer rows than this, reading the weights takes longer than using them. */
#define MEMORY_BOUND_ROWS 5

_Static_assert(MAX_TILE_ROWS <= SLEY_GEMM_MAX_ROWS && MAX_TILE_ROWS % ROW_UNIT == 0,
               "the kernels take every tile");

/* The length of equal pieces, in whole units, that cut `total` as few times as `most` allows. */
static int64_t even_cut(int64_t total, int64_t most, int64_t unit)
{
    if (total <= most)
        return total;
    return sley_round_up(sley_div_up(total, sley_div_up(total, most)), unit);
}

/* Size the tile at its position, or else the first of the next group that has any output. */
static void settle(const struct sley_problem *problem, struct sley_tile *tile)
{
    static const struct sley_tiling on_cpu = {MAX_TILE_ROWS, ROW_UNIT, SLEY_TILE_FLOATS};
    static const struct sley_tiling across_hosts = {MAX_TILE_ROWS, ROW_UNIT,
                                                    SLEY_TILE_FLOATS / SLEY_NETWORK_CUT};
    const struct sley_tiling *most = problem->plan->backend ? &problem->plan->tiling
                                     : sley_plan_crosses_hosts(problem->plan) ? &across_hosts
                                                                              : &on_cpu;
    for (; !sley_tile_is_end(problem, tile); *tile = (struct sley_tile){.group = tile->group + 1}) {
        int64_t m = sley_problem_rows(problem, tile->group);
        int64_t n = problem->plan->group[tile->group].weights.n;
        if (m == 0 || tile->col >= n)
            continue;
        int64_t height = even_cut(m, most->rows, most->row_unit);
        int64_t widest = most->floats / height / SLEY_GEMM_COLUMN_UNIT * SLEY_GEMM_COLUMN_UNIT;
        tile->rows = sley_min(height, m - tile->row);
        tile->cols = sley_min(even_cut(n, widest, SLEY_GEMM_COLUMN_UNIT), n - tile->col);
        tile->stride = sley_round_up(tile->cols, SLEY_GEMM_COLUMN_UNIT);
        return;
    }
}

struct sley_tile sley_tile_first(const struct sley_problem *problem)
{
    struct sley_tile tile = {0};
    settle(problem, &tile);
    return tile;
}

/* Down a strip of columns before the next strip, so that its weights are used again in cache. */
void sley_tile_next(const struct sley_problem *problem, struct sley_tile *tile)
{
    tile->row += tile->rows;
    if (tile->row == sley_problem_rows(problem, tile->group)) {
        tile->row = 0;
        tile->col += tile->cols;
    }
    settle(problem, tile);
}

double sley_tile_cost(const struct sley_problem *problem, const struct sley_tile *tile)
{
    int64_t k = problem->plan->group[tile->group].weights.k;
    return (double)(k + 1) * (double)(sley_max(tile->rows, MEMORY_BOUND_ROWS) * tile->stride);
}

struct sley_batch sley_batch_take(const struct sley_problem *problem, struct sley_tile *next,
                                  int64_t capacity)
{
    struct sley_batch batch = {.first = *next};
    while (!sley_tile_is_end(problem, next) && batch.floats + sley_tile_floats(next) <= capacity) {
        batch.tiles++;
        batch.floats += sley_tile_floats(next);
        batch.cost += sley_tile_cost(problem, next);
        sley_tile_next(problem, next);
    }
    return batch;
}
