/* Prefetching the next block of a matrix a little at a time, while this one is computed. */
#ifndef SLEY_KERNEL_PREFETCH_H
#define SLEY_KERNEL_PREFETCH_H

#include "base/util.h"

#define SLEY_PREFETCH_BYTES (2 * SLEY_LINE) /* fetched for each offset of a route */
#define SLEY_ROUTE_CAPACITY 2048

/* The order in which to fetch a block, as byte offsets. It serves every block of one shape. */
struct sley_route {
    int count;
    int32_t offsets[SLEY_ROUTE_CAPACITY];
};

/* Route through `runs` runs of `run_bytes`, whose starts are `stride` bytes apart. It follows
 * several runs at once, because one stream cannot draw all the bandwidth that a core has. A
 * block that is too large or too scattered is covered in part. */
void sley_route_plan(struct sley_route *route, int64_t runs, int64_t run_bytes, int64_t stride);

/* The stretch of a route that one kernel call fetches. */
struct sley_prefetch {
    const char *base;
    const int32_t *next, *end;
    int burst; /* offsets at each step */
};

#define SLEY_NO_PREFETCH ((struct sley_prefetch){0})

/* Spread `stretch` evenly over `steps` calls of sley_prefetch_step(). */
static inline void sley_prefetch_spread(struct sley_prefetch *stretch, int steps)
{
    int count = (int)(stretch->end - stretch->next);
    stretch->burst = count > steps && steps > 0 ? (count + steps - 1) / steps : 1;
}

static inline __attribute__((always_inline)) void sley_prefetch_step(struct sley_prefetch *stretch)
{
    const int32_t *next = stretch->next;
    if (next == stretch->end)
        return;
    const int32_t *stop =
        stretch->end - next > stretch->burst ? next + stretch->burst : stretch->end;
    stretch->next = stop;
    do {
        __builtin_prefetch(stretch->base + *next, 0, 2);
        __builtin_prefetch(stretch->base + *next + SLEY_LINE, 0, 2);
    } while (++next != stop);
}

#endif
