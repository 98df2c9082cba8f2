#include "kernel/prefetch.h"

#include <stdlib.h>

#define STREAMS 4

void sley_route_plan(struct sley_route *route, int64_t runs, int64_t run_bytes, int64_t stride)
{
    int64_t pieces = sley_div_up(run_bytes, SLEY_PREFETCH_BYTES);
    runs = sley_min(runs, SLEY_ROUTE_CAPACITY / sley_max(pieces, 1));
    runs = sley_min(runs, INT32_MAX / 2 / sley_max(llabs(stride), 1));

    /* Each stream takes a range of neighbouring runs, which are often adjacent in memory. */
    int64_t runs_a_stream = sley_div_up(runs, STREAMS);
    int count = 0;
    for (int64_t first = 0; first < runs_a_stream; first++)
        for (int64_t piece = 0; piece < pieces; piece++)
            for (int64_t run = first; run < runs; run += runs_a_stream)
                route->offsets[count++] = (int32_t)(run * stride + piece * SLEY_PREFETCH_BYTES);
    route->count = count;
}
