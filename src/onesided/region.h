/* The base of every transfer: a range of the segment with a copy for each rank, and put, get and
 * signal on it. Nothing here checks its arguments. Any thread may call. */
#ifndef SLEY_ONESIDED_REGION_H
#define SLEY_ONESIDED_REGION_H

#include "comm/comm.h"

struct sley_region {
    sley_comm *comm;
    char *base;     /* rank 0's copy; null until mapped */
    int64_t offset; /* of that in the segment */
    int64_t stride; /* bytes from one rank's copy to the next */
    bool exposed;   /* see sley_region_expose() */
};

/* The bytes of segment that a region takes. */
static inline int64_t sley_region_span(const sley_comm *comm, int64_t stride)
{
    return sley_round_up(stride * comm->size, SLEY_SEGMENT_UNIT);
}

/* Peers take no part in these. Reserving spends the memory of this rank's own copy. */
sley_status sley_region_map(struct sley_region *region, sley_comm *comm, int64_t offset,
                            int64_t stride);
sley_status sley_region_reserve(const struct sley_region *region);
void sley_region_unmap(struct sley_region *region);

/* A region is staging, which a peer on another host may be sent data for before it has mapped it,
 * and which lasts as long as the communicator. Or every rank calls this before any sends to it. */
sley_status sley_region_expose(struct sley_region *region);

static inline bool sley_region_is_direct(const struct sley_region *region, int rank)
{
    return !region->comm->transport || sley_rankset_has(&region->comm->direct, rank);
}

/* A place in `rank`'s copy, which only the transport may touch unless that rank is direct. */
static inline void *sley_region_at(const struct sley_region *region, int rank, int64_t offset)
{
    return region->base + rank * region->stride + offset;
}

/* These follow the rules of transport/transport.h, for direct ranks too. */
sley_status sley_region_put(const struct sley_region *region, int rank, int64_t offset,
                            const void *src, size_t bytes);
sley_status sley_region_add(const struct sley_region *region, int rank, int64_t offset,
                            const void *src, size_t bytes, sley_dtype dtype);
sley_status sley_region_get(const struct sley_region *region, void *dst, int rank, int64_t offset,
                            size_t bytes);
sley_status sley_region_signal(const struct sley_region *region, int rank, int64_t offset,
                               uint64_t value, bool add);

/* For a rank that is not direct, over a transport that has stripes. A put with a type is an add. */
sley_status sley_region_put_stripes(const struct sley_region *region, int rank,
                                    const struct sley_stripes *stripes, sley_dtype dtype);
sley_status sley_region_get_stripes(const struct sley_region *region, int rank,
                                    const struct sley_stripes *stripes);

/* A put and its signal, to one rank. The two regions may be the same. */
struct sley_region_post {
    const struct sley_region *data, *flags;
    int64_t data_offset, flag_offset;
    const void *src;
    size_t bytes;
    uint64_t value;
    bool add;
    bool lent; /* as in struct sley_post; sley_call_end() takes it back */
};

/* Between hosts this is one message. */
sley_status sley_region_post(const struct sley_region_post *post, int rank);

sley_status sley_region_fence(const struct sley_region *region);
sley_status sley_region_flush(const struct sley_region *region);

#endif
