/* One rank's share of a batch: its calls, and a plain model of what they must give. */
#ifndef TEST_MOE_TRIP_H
#define TEST_MOE_TRIP_H

#include "batch.h"

struct trip {
    const struct batch *batch;
    sley_comm *comm;
    int rank;
    sley_moe *moe;
    sley_moe_route *route;
    int64_t row_count;
    int (*expected)[3]; /* each row's rank, token and choice */
    int expected_counts[MAX_TEST_SLOTS];
    sley_tensor x, ids, mask, weights, rows, scales, counts, origins, results, y;
    sley_moe_dispatch_args dispatch;
    sley_moe_combine_args combine;
};

/* Every buffer is just large enough, and ends at an unreadable page. */
struct trip *trip_create(sley_comm *comm, const struct batch *batch);
void trip_destroy(struct trip *trip);

/* Both compare bit for bit. */
void trip_check_rows(const struct trip *trip);
void trip_check_y(const struct trip *trip);

/* Dispatch, combine and check. */
void trip_run(struct trip *trip);

/* All of these in turn. */
void batch_run(sley_comm *comm, const struct batch *batch);

#endif
