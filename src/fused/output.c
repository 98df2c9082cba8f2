#include "fused/output.h"

#include <string.h>

#define BOUNCE_ELEMENTS 512

/* Elements that lie together in the staging, and evenly spaced in y. */
struct stretch {
    int64_t at; /* elements from the start of the range */
    int64_t count;
    char *y;        /* null if another rank keeps these rows */
    int64_t y_step; /* bytes */
};

/* Cuts a range into stretches. */
struct walk {
    const struct sley_problem *problem;
    struct sley_range range;
    int64_t size; /* of an element of y */
    int64_t position;
    struct sley_tile tile;
    int64_t tile_start;
};

static struct walk walk_start(const struct sley_problem *problem, const struct sley_batch *batch,
                              struct sley_range range)
{
    int64_t size = (int64_t)sley_dtype_size(problem->y.views->dtype);
    return (struct walk){problem, range, size, range.begin, batch->first, 0};
}

static bool walk_next(struct walk *walk, struct stretch *stretch)
{
    struct sley_tile *tile = &walk->tile;
    while (walk->position < walk->range.end) {
        int64_t within = walk->position - walk->tile_start;
        if (within >= sley_tile_floats(tile)) {
            walk->tile_start += sley_tile_floats(tile);
            sley_tile_next(walk->problem, tile);
            continue;
        }
        int64_t row = within / tile->stride;
        int64_t col = within % tile->stride;
        if (col >= tile->cols) {
            walk->position += tile->stride - col;
            continue;
        }
        const struct sley_operand *y = &walk->problem->y;
        const sley_tensor *view = sley_operand_view(y, tile->group);
        int64_t step = view->stride[view->ndim - 1];
        /* Whole rows with no gap on either side run on into each other. */
        bool seamless = view->ndim == 2 && step == 1 && view->stride[0] == tile->cols &&
                        tile->stride == tile->cols && !y->starts;
        int64_t index = walk->problem->first_row[tile->group] + tile->row + row;
        struct sley_range kept = walk->problem->kept;
        bool is_kept = index >= kept.begin && index < kept.end;
        int64_t rows = seamless ? tile->rows - row : 1;
        if (index < kept.end)
            rows = sley_min(rows, (is_kept ? kept.end : kept.begin) - index);
        stretch->at = walk->position - walk->range.begin;
        stretch->count = sley_min(rows * tile->cols - col, walk->range.end - walk->position);
        stretch->y_step = is_kept ? step * walk->size : walk->size;
        stretch->y =
            is_kept ? sley_problem_row(walk->problem, y, tile->group, tile->row + row, walk->size) +
                          (tile->col + col) * stretch->y_step
                    : NULL;
        walk->position += stretch->count;
        return true;
    }
    return false;
}

void sley_spread(char *dst, int64_t step, const char *values, int64_t count, int64_t size)
{
    if (step == size) {
        memcpy(dst, values, count * size);
    } else if (size == 2) {
        for (int64_t i = 0; i < count; i++)
            memcpy(dst + i * step, values + i * 2, 2);
    } else {
        for (int64_t i = 0; i < count; i++)
            memcpy(dst + i * step, values + i * 4, 4);
    }
}

void sley_output_reduce(const struct sley_problem *problem, const struct sley_batch *batch,
                        struct sley_range range, void *results, const struct sley_term *terms,
                        int count)
{
    struct sley_term parts[SLEY_MAX_RANKS];
    memcpy(parts, terms, count * sizeof *terms);
    float bounce[BOUNCE_ELEMENTS];
    struct sley_reduction sum = {.dst_dtype = problem->y.views->dtype,
                                 .src_dtype = SLEY_F32,
                                 .op = SLEY_SUM,
                                 .sources = terms[count - 1].first + terms[count - 1].ranks};
    bool scatters = problem->plan->collective == SLEY_GMM_REDUCE_SCATTER;
    struct walk walk = walk_start(problem, batch, range);
    for (struct stretch stretch; walk_next(&walk, &stretch);) {
        bool dense = stretch.y_step == walk.size;
        for (int64_t done = 0; done < stretch.count; done += (int64_t)sum.count) {
            int64_t at = stretch.at + done;
            for (int i = 0; i < count; i++)
                parts[i].data = (const float *)terms[i].data + at;
            char *result = results ? (char *)results + at * walk.size : NULL;
            sum.dst = !stretch.y ? result : dense ? (void *)stretch.y : bounce;
            sum.copy = scatters ? NULL : result;
            sum.count = dense ? stretch.count : sley_min(stretch.count - done, BOUNCE_ELEMENTS);
            sley_reduce_terms(problem->plan->comm->family, &sum, parts, count);
            if (!dense)
                sley_spread(stretch.y + done * stretch.y_step, stretch.y_step, sum.dst,
                            (int64_t)sum.count, walk.size);
        }
    }
}

bool sley_output_keeps(const struct sley_problem *problem, const struct sley_batch *batch,
                       struct sley_range range)
{
    struct walk walk = walk_start(problem, batch, range);
    for (struct stretch stretch; walk_next(&walk, &stretch);) {
        if (stretch.y)
            return true;
    }
    return false;
}

/* Where the rows of `rank` begin among the floats of a tile, or its end if it has none as late. */
static int64_t floats_before(const struct sley_problem *problem, const struct sley_tile *tile,
                             int rank)
{
    int64_t rows = problem->rank_row[rank] - problem->first_row[tile->group] - tile->row;
    return sley_max(0, sley_min(rows, tile->rows)) * tile->stride;
}

void sley_output_wanted(const struct sley_problem *problem, const struct sley_batch *batch,
                        struct sley_range range, struct sley_portion *wanted)
{
    const sley_comm *comm = problem->plan->comm;
    int64_t size = (int64_t)sley_dtype_size(problem->y.views->dtype);
    int64_t length = range.end - range.begin;
    memset(wanted, 0, comm->hosts->count * sizeof *wanted);
    struct sley_tile tile = batch->first;
    for (int64_t start = -range.begin; length > 0 && start < length;
         sley_tile_next(problem, &tile)) {
        int64_t next = start + sley_tile_floats(&tile);
        for (int rank = 0; next > 0 && rank < comm->size; rank++) {
            int64_t begin = sley_max(start + floats_before(problem, &tile, rank), 0);
            int64_t end = sley_min(start + floats_before(problem, &tile, rank + 1), length);
            if (begin >= end)
                continue;
            struct sley_portion *portion = &wanted[comm->hosts->host_of[rank]];
            if (portion->end == 0)
                portion->begin = begin * size;
            portion->end = end * size;
        }
        start = next;
    }
}

void sley_output_copy(const struct sley_problem *problem, const struct sley_batch *batch,
                      struct sley_range range, const void *results)
{
    struct walk walk = walk_start(problem, batch, range);
    for (struct stretch stretch; walk_next(&walk, &stretch);) {
        if (stretch.y)
            sley_spread(stretch.y, stretch.y_step, (const char *)results + stretch.at * walk.size,
                        stretch.count, walk.size);
    }
}
