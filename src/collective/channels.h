/* Channels: the threads of a rank that share the copies and sums of one large transfer. Only the
 * caller signals and waits, so ranks may have different numbers of them. */
#ifndef SLEY_COLLECTIVE_CHANNELS_H
#define SLEY_COLLECTIVE_CHANNELS_H

#include "comm/team.h"
#include "kernel/reduce.h"

struct sley_channels {
    const struct sley_family *family;
    struct sley_team *team; /* null with one channel */
    int count;
};

/* As many of the `wanted` channels as the rank has threads for. */
sley_status sley_channels_open(struct sley_channels *channels, sley_comm *comm, int64_t wanted);

typedef void sley_range_fn(void *arg, int64_t first, int64_t count);

/* Call `fn` on ranges that cover `count` items of `size` bytes, in the default floating-point
 * mode, which the caller has set for itself. */
void sley_channels_run(const struct sley_channels *channels, sley_range_fn *fn, void *arg,
                       int64_t count, size_t size);

/* memcpy(), past the caches if `streaming`. */
void sley_channels_copy(const struct sley_channels *channels, void *dst, const void *src,
                        int64_t bytes, bool streaming);

void sley_channels_reduce(const struct sley_channels *channels,
                          const struct sley_reduction *reduction);

#endif
