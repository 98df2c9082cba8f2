/* From the caller's buffers and counts to a flow that is safe to run. */
#include "collective/flow.h"

#include "base/tensor.h"
#include "comm/buffers.h"

/* A buffer and its blocks, of which those of ranks [first, end) are distinct and may hold data. */
struct side {
    uintptr_t base;
    const struct sley_blocks *blocks;
    int first, end;
};

static struct side side_of(const void *buffer, const struct sley_blocks *blocks,
                           const sley_comm *comm)
{
    struct side side = {(uintptr_t)buffer, blocks, 0, comm->size};
    if (!blocks->list && (blocks->of != SLEY_FLOW_ALL || blocks->stride == 0)) {
        side.first = blocks->of >= 0 ? blocks->of : comm->rank;
        side.end = side.first + 1;
    }
    return side;
}

/* Both ends are zero if the block is empty. */
static struct sley_span span_of(const struct side *side, int rank)
{
    struct sley_extent block = sley_block(side->blocks, rank);
    uintptr_t low = block.bytes > 0 ? side->base + block.offset : 0;
    return (struct sley_span){low, low + block.bytes};
}

static struct sley_span hull_of(const struct side *side)
{
    if (!side->blocks->list)
        return (struct sley_span){span_of(side, side->first).low,
                                  span_of(side, side->end - 1).high};
    struct sley_span hull = {0, 0};
    for (int rank = side->first; rank < side->end; rank++) {
        struct sley_span span = span_of(side, rank);
        if (span.high != 0 && (hull.high == 0 || span.low < hull.low))
            hull.low = span.low;
        if (span.high > hull.high)
            hull.high = span.high;
    }
    return hull;
}

static bool same_span(struct sley_span a, struct sley_span b)
{
    return a.low == b.low && a.high == b.high;
}

static bool overlaps_out_of_place(const struct side *in, const struct side *out, int rank)
{
    if (!in->blocks->list && !out->blocks->list)
        return !same_span(span_of(in, rank), span_of(out, rank));
    for (int from = in->first; from < in->end; from++) {
        struct sley_span written = span_of(in, from);
        for (int to = out->first; to < out->end; to++) {
            struct sley_span read = span_of(out, to);
            if (sley_spans_overlap(written, read) && !(from == to && same_span(written, read)))
                return true;
        }
    }
    return false;
}

/* Takes linear time if the blocks ascend, as they nearly always do. */
static sley_status check_distinct(const struct side *in)
{
    uintptr_t reached = 0;
    for (int rank = in->first; rank < in->end; rank++) {
        struct sley_span span = span_of(in, rank);
        for (int other = in->first; span.high != 0 && span.low < reached && other < rank; other++) {
            if (sley_spans_overlap(span, span_of(in, other)))
                return sley_fail(SLEY_EINVAL, "the blocks of ranks %d and %d overlap in dst", other,
                                 rank);
        }
        if (span.high > reached)
            reached = span.high;
    }
    return SLEY_OK;
}

static sley_status check_pointers(const struct side *side, const sley_comm *comm,
                                  sley_access access, const char *name)
{
    if (!side->blocks->list)
        return sley_comm_check_span(comm, hull_of(side), access, name);
    sley_status st = SLEY_OK;
    for (int rank = side->first; st == SLEY_OK && rank < side->end; rank++)
        st = sley_comm_check_span(comm, span_of(side, rank), access, name);
    return st;
}

static sley_status check_buffers(const struct sley_flow *flow, const sley_comm *comm,
                                 bool on_device)
{
    struct side in = side_of(flow->dst, &flow->in, comm);
    struct side out = side_of(flow->src, &flow->out, comm);
    struct sley_span written = hull_of(&in);
    struct sley_span read = hull_of(&out);
    if (!flow->dst && written.high != 0)
        return sley_fail_null("dst");
    if (!flow->src && read.high != 0)
        return sley_fail_null("src");
    if (sley_spans_overlap(written, read) && overlaps_out_of_place(&in, &out, comm->rank))
        return sley_fail(SLEY_EINVAL, "dst overlaps src, and the call is not in place");
    if (sley_comm_checks_spans(comm) && !on_device &&
        (check_pointers(&in, comm, SLEY_ACCESS_READ_WRITE, "dst") != SLEY_OK ||
         check_pointers(&out, comm, SLEY_ACCESS_READ, "src") != SLEY_OK))
        return SLEY_EINVAL;
    return flow->in.list ? check_distinct(&in) : SLEY_OK;
}

static sley_status submit(sley_comm *comm, sley_stream *stream, struct sley_flow *flow,
                          size_t bytes, sley_status checked)
{
    const struct sley_backend *backend = sley_stream_backend(stream);
    if (checked == SLEY_OK)
        checked = check_buffers(flow, comm, backend);
    if (checked == SLEY_OK && backend)
        return backend->flow(comm, stream, flow, bytes);
    return sley_request_submit(comm, stream, &flow->request, bytes, checked);
}

sley_status sley_flow_submit(sley_comm *comm, sley_stream *stream, struct sley_flow *flow,
                             sley_status checked)
{
    return submit(comm, stream, flow, sizeof *flow, checked);
}

sley_status sley_flow_submit_listed(sley_comm *comm, sley_stream *stream,
                                    struct sley_listed_flow *listed, sley_status checked)
{
    size_t bytes =
        offsetof(struct sley_listed_flow, extents) + 2 * sizeof(struct sley_extent) * comm->size;
    return submit(comm, stream, &listed->flow, bytes, checked);
}

static struct sley_extent *list_of(struct sley_listed_flow *listed,
                                   const struct sley_blocks *blocks, const sley_comm *comm)
{
    return listed->extents + (blocks == &listed->flow.in ? 0 : comm->size);
}

void sley_flow_relist(struct sley_listed_flow *listed, const sley_comm *comm)
{
    struct sley_blocks *sides[] = {&listed->flow.in, &listed->flow.out};
    for (size_t i = 0; i < SLEY_COUNT(sides); i++) {
        if (sides[i]->list)
            sides[i]->list = list_of(listed, sides[i], comm);
    }
}

sley_status sley_flow_list(struct sley_listed_flow *listed, struct sley_blocks *blocks,
                           const sley_comm *comm, struct sley_counts counts)
{
    if (!counts.counts)
        return sley_fail_null(counts.name);
    struct sley_flow *flow = &listed->flow;
    struct sley_extent *list = list_of(listed, blocks, comm);
    size_t size = sley_dtype_size(flow->request.stamp.dtype);
    size_t limit = SLEY_MAX_EXTENT / size;
    size_t packed = 0;
    for (int rank = 0; rank < comm->size; rank++) {
        size_t count = counts.counts[rank];
        size_t offset = counts.offsets && count > 0 ? counts.offsets[rank] : packed;
        if (count > limit || offset > limit - count)
            return sley_fail(SLEY_EINVAL,
                             "%s[%d] is %zu at offset %zu, which is past the limit of 2^56 bytes",
                             counts.name, rank, count, offset);
        list[rank] = (struct sley_extent){(int64_t)(offset * size), (int64_t)(count * size)};
        flow->longest = sley_max(flow->longest, list[rank].bytes);
        packed = offset + count;
    }
    *blocks = (struct sley_blocks){.of = SLEY_FLOW_ALL, .list = list};
    return SLEY_OK;
}

void sley_flow_stamp_counts(struct sley_flow *flow, const sley_comm *comm, const size_t *counts)
{
    struct sley_stamp *stamp = &flow->request.stamp;
    for (int rank = 0; rank < comm->size; rank++) {
        stamp->count += counts[rank];
        stamp->detail = sley_mix(stamp->detail, counts[rank]);
    }
}
