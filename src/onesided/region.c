#include "onesided/region.h"

#include "base/fence.h"
#include "comm/add.h"

#include <string.h>

sley_status sley_region_map(struct sley_region *region, sley_comm *comm, int64_t offset,
                            int64_t stride)
{
    void *base = NULL;
    sley_status st = sley_segment_map(comm->segment, &base, offset, sley_region_span(comm, stride));
    if (st == SLEY_OK)
        *region =
            (struct sley_region){.comm = comm, .base = base, .offset = offset, .stride = stride};
    return st;
}

sley_status sley_region_reserve(const struct sley_region *region)
{
    const sley_comm *comm = region->comm;
    return sley_segment_reserve(comm->segment, region->offset + comm->rank * region->stride,
                                region->stride);
}

static struct sley_remote remote_at(const struct sley_region *region, int rank, int64_t offset)
{
    int64_t copy = region->offset + rank * region->stride;
    return (struct sley_remote){.peer = rank,
                                .staging = !region->exposed,
                                .address = sley_region_at(region, rank, offset),
                                .offset = copy + offset,
                                .copy_offset = copy,
                                .copy_bytes = region->stride};
}

sley_status sley_region_expose(struct sley_region *region)
{
    struct sley_transport *transport = region->comm->transport;
    region->exposed = true;
    if (!transport || !transport->expose)
        return SLEY_OK;
    return transport->expose(transport, remote_at(region, region->comm->rank, 0));
}

void sley_region_unmap(struct sley_region *region)
{
    if (!region->base)
        return;
    struct sley_transport *transport = region->comm->transport;
    if (region->exposed && transport && transport->conceal)
        transport->conceal(transport, remote_at(region, region->comm->rank, 0));
    sley_segment_unmap(region->comm->segment, region->base);
    region->base = NULL;
}

sley_status sley_region_put(const struct sley_region *region, int rank, int64_t offset,
                            const void *src, size_t bytes)
{
    struct sley_transport *transport = region->comm->transport;
    void *dst = sley_region_at(region, rank, offset);
    if (!sley_region_is_direct(region, rank))
        return transport->put(transport, remote_at(region, rank, offset), src, bytes);
    memcpy(dst, src, bytes);
    return SLEY_OK;
}

sley_status sley_region_add(const struct sley_region *region, int rank, int64_t offset,
                            const void *src, size_t bytes, sley_dtype dtype)
{
    struct sley_transport *transport = region->comm->transport;
    struct sley_remote dst = remote_at(region, rank, offset);
    if (!sley_region_is_direct(region, rank))
        return transport->add(transport, dst, src, bytes, dtype);
    return sley_comm_add(region->comm, dst, src, bytes, dtype);
}

sley_status sley_region_get(const struct sley_region *region, void *dst, int rank, int64_t offset,
                            size_t bytes)
{
    struct sley_transport *transport = region->comm->transport;
    void *src = sley_region_at(region, rank, offset);
    if (!sley_region_is_direct(region, rank))
        return transport->get(transport, dst, remote_at(region, rank, offset), bytes);
    memcpy(dst, src, bytes);
    return SLEY_OK;
}

sley_status sley_region_put_stripes(const struct sley_region *region, int rank,
                                    const struct sley_stripes *stripes, sley_dtype dtype)
{
    struct sley_transport *transport = region->comm->transport;
    return transport->put_stripes(transport, remote_at(region, rank, 0), stripes, dtype);
}

sley_status sley_region_get_stripes(const struct sley_region *region, int rank,
                                    const struct sley_stripes *stripes)
{
    struct sley_transport *transport = region->comm->transport;
    return transport->get_stripes(transport, remote_at(region, rank, 0), stripes);
}

sley_status sley_region_signal(const struct sley_region *region, int rank, int64_t offset,
                               uint64_t value, bool add)
{
    struct sley_transport *transport = region->comm->transport;
    _Atomic uint64_t *word = sley_region_at(region, rank, offset);
    if (!sley_region_is_direct(region, rank))
        return transport->signal(transport, remote_at(region, rank, offset), value, add);
    /* Sequentially consistent, paired with the waiter's load: it sees the puts before this, and
     * the bell sees it if it has gone to sleep. The bell's load also holds later puts back. */
    if (add)
        atomic_fetch_add(word, value);
    else
        atomic_store(word, value);
    sley_bell_ring(&sley_comm_member(region->comm, rank)->bell);
    return SLEY_OK;
}

sley_status sley_region_post(const struct sley_region_post *post, int rank)
{
    if (sley_region_is_direct(post->flags, rank)) {
        if (post->bytes > 0)
            memcpy(sley_region_at(post->data, rank, post->data_offset), post->src, post->bytes);
        return sley_region_signal(post->flags, rank, post->flag_offset, post->value, post->add);
    }
    struct sley_transport *transport = post->flags->comm->transport;
    return transport->post(
        transport, &(struct sley_post){.dst = remote_at(post->data, rank, post->data_offset),
                                       .word = remote_at(post->flags, rank, post->flag_offset),
                                       .src = post->src,
                                       .bytes = post->bytes,
                                       .value = post->value,
                                       .add = post->add,
                                       .lent = post->lent});
}

/* A direct put is plain stores, which have landed once the CPU has drained them. */
sley_status sley_region_fence(const struct sley_region *region)
{
    struct sley_transport *transport = region->comm->transport;
    sley_fence_all();
    return transport ? transport->fence(transport) : SLEY_OK;
}

sley_status sley_region_flush(const struct sley_region *region)
{
    sley_fence_all();
    return sley_comm_flush(region->comm);
}
