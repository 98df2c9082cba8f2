#include "collective/channels.h"

#include "base/fpmode.h"
#include "kernel/bypass.h"

#include <string.h>

/* Less than this is done sooner than another thread is told of it. */
#define LEAST_BYTES_A_CHANNEL 8192

sley_status sley_channels_open(struct sley_channels *channels, sley_comm *comm, int64_t wanted)
{
    int count = wanted > 1 ? (int)sley_min(wanted, sley_comm_threads(comm)) : 1;
    *channels = (struct sley_channels){.family = comm->family, .count = count};
    return count > 1 ? sley_comm_team(comm, &channels->team) : SLEY_OK;
}

struct split {
    sley_range_fn *fn;
    void *arg;
    int64_t count, share;
};

static void run_share(void *arg, int thread)
{
    const struct split *split = arg;
    int64_t first = thread * split->share;
    if (first >= split->count)
        return;
    sley_fpmode mode = sley_fpmode_enter();
    split->fn(split->arg, first, sley_min(split->share, split->count - first));
    sley_fpmode_leave(mode);
}

void sley_channels_run(const struct sley_channels *channels, sley_range_fn *fn, void *arg,
                       int64_t count, size_t size)
{
    int64_t used = sley_min(channels->count, count * (int64_t)size / LEAST_BYTES_A_CHANNEL);
    if (used > 1) {
        struct split split = {fn, arg, count, sley_round_up(sley_div_up(count, used), SLEY_APART)};
        sley_team_run(channels->team, run_share, &split);
    } else if (count > 0) {
        fn(arg, 0, count);
    }
}

struct copy {
    char *dst;
    const char *src;
    bool streaming;
};

static void copy_range(void *arg, int64_t first, int64_t count)
{
    const struct copy *copy = arg;
    if (copy->streaming) {
        sley_bypass_copy(copy->dst + first, copy->src + first, count);
        sley_bypass_fence();
    } else {
        memcpy(copy->dst + first, copy->src + first, count);
    }
}

void sley_channels_copy(const struct sley_channels *channels, void *dst, const void *src,
                        int64_t bytes, bool streaming)
{
    sley_channels_run(channels, copy_range, &(struct copy){dst, src, streaming}, bytes, 1);
}

struct reduce {
    const struct sley_family *family;
    const struct sley_reduction *whole;
};

static void reduce_range(void *arg, int64_t first, int64_t count)
{
    const struct reduce *reduce = arg;
    struct sley_reduction part = *reduce->whole;
    const void *src[SLEY_MAX_RANKS];
    size_t src_offset = first * sley_dtype_size(part.src_dtype);
    size_t dst_offset = first * sley_dtype_size(part.dst_dtype);
    for (int i = 0; i < part.sources; i++)
        src[i] = (const char *)part.src[i] + src_offset;
    part.src = src;
    part.dst = (char *)part.dst + dst_offset;
    part.copy = part.copy ? (char *)part.copy + dst_offset : NULL;
    part.count = count;
    sley_reduce_local(reduce->family, &part);
}

void sley_channels_reduce(const struct sley_channels *channels,
                          const struct sley_reduction *reduction)
{
    if (channels->count == 1)
        sley_reduce_local(channels->family, reduction);
    else
        sley_channels_run(channels, reduce_range, &(struct reduce){channels->family, reduction},
                          (int64_t)reduction->count, sley_dtype_size(reduction->src_dtype));
}
