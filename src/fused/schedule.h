/* How a run's output is cut into tiles, and the tiles gathered into batches.
 *
 * One schedule spans all groups. It depends only on what the ranks agree on (rows, N and the size
 * of a staging slot), never on K, the kernels or a rank's own threads, so all ranks walk it alike
 * and none has to store it. */
#ifndef SLEY_FUSED_SCHEDULE_H
#define SLEY_FUSED_SCHEDULE_H

#include "fused/problem.h"

/* A tile fits the smallest slot of staging. */
#define SLEY_TILE_FLOATS (SLEY_STAGING_UNIT / (int64_t)sizeof(float))

struct sley_tile {
    int group; /* the number of groups, once past the last tile */
    int64_t row, col;
    int64_t rows, cols;
    int64_t stride; /* floats from row to row of its partial sums */
};

/* Tiles that travel together, their partial sums lying one after another in a staging slot. */
struct sley_batch {
    struct sley_tile first;
    int tiles;
    int64_t floats;
    double cost; /* the sum of sley_tile_cost() */
};

/* Between hosts, tiles and batches are smaller by this factor: nothing hides the last one's trip.
 */
#define SLEY_NETWORK_CUT 2

static inline bool sley_plan_crosses_hosts(const sley_gmm_plan *plan)
{
    return plan->exchange && plan->comm->news;
}

struct sley_tile sley_tile_first(const struct sley_problem *problem);
void sley_tile_next(const struct sley_problem *problem, struct sley_tile *tile);

static inline bool sley_tile_is_end(const struct sley_problem *problem,
                                    const struct sley_tile *tile)
{
    return tile->group == problem->plan->groups;
}

static inline int64_t sley_tile_floats(const struct sley_tile *tile)
{
    return tile->rows * tile->stride;
}

/* This rank's time for the tile, in no particular unit. */
double sley_tile_cost(const struct sley_problem *problem, const struct sley_tile *tile);

/* Take as many tiles from `next` on as fit `capacity` floats, and move `next` past them. */
struct sley_batch sley_batch_take(const struct sley_problem *problem, struct sley_tile *next,
                                  int64_t capacity);

#endif
