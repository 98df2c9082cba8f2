/* Collectives and messages. The library takes bare pointers, so arrays' lengths are checked here.
 */
#include "array.h"
#include "module.h"
#include "take.h"

/* The first two arguments of every operation. */
struct operation {
    sley_comm *comm;
    sley_stream *stream;
};

static struct operation take_operation(struct call *call,
                                       void (*turn)(struct call *, struct handle *))
{
    struct handle *comm = take_handle(call, &comm_kind);
    turn(call, comm);
    return (struct operation){object_of(comm), take_stream(call)};
}

static struct operation take_collective(struct call *call)
{
    return take_operation(call, take_collective_turn);
}

/* `whole` must have `blocks` times the elements of `part`. */
static void check_blocks(struct call *call, struct span whole, struct span part, size_t blocks)
{
    if (whole.dtype != part.dtype)
        call_refuse(call, "%s is %s, but %s is %s", whole.name, sley_dtype_name(whole.dtype),
                    part.name, sley_dtype_name(part.dtype));
    else if (whole.count != part.count * blocks)
        call_refuse(call, "%s has %zu elements, but must have %zu, as %s has %zu", whole.name,
                    whole.count, part.count * blocks, part.name, part.count);
}

/* An array like `dst`, or None for `dst` itself. */
static struct span take_source(struct call *call, struct span dst)
{
    if (take_none(call))
        return dst;
    struct span src = take_span(call, "src", READ);
    check_blocks(call, dst, src, 1);
    return src;
}

/* An array of `blocks` like `part`, which only the root need give. */
static void *take_roots(struct call *call, const char *name, sley_access access, struct span part,
                        size_t blocks)
{
    if (take_none(call))
        return NULL;
    struct span whole = take_span(call, name, access);
    check_blocks(call, whole, part, blocks);
    return whole.data;
}

/* An array with a block for each rank, and their counts and offsets. */
struct blocks {
    struct span all;
    const size_t *counts, *offsets;
};

static struct blocks take_blocks(struct call *call, sley_comm *comm, const char *name,
                                 sley_access access)
{
    int size = sley_comm_size(comm);
    struct blocks blocks = {take_span(call, name, access), NULL, NULL};
    blocks.counts = take_sizes(call, "counts", size);
    blocks.offsets = take_sizes(call, "offsets", size);
    if (!blocks.counts) {
        call_refuse(call, "the counts of %s are missing", name);
        return blocks;
    }
    size_t end = 0;
    for (int r = 0; !call->failed && r < size; r++) {
        end = (blocks.offsets ? blocks.offsets[r] : end) + blocks.counts[r];
        if (end > blocks.all.count && blocks.counts[r] != 0)
            call_refuse(call, "block %d ends at element %zu, but %s has only %zu", r, end, name,
                        blocks.all.count);
    }
    return blocks;
}

/* This rank's own block of `blocks`, as an array of its own. */
static struct span take_own_block(struct call *call, sley_comm *comm, const char *name,
                                  sley_access access, struct blocks blocks)
{
    struct span own = take_span(call, name, access);
    if (!call->failed && blocks.counts) {
        size_t count = blocks.counts[sley_comm_rank(comm)];
        check_blocks(call, own, (struct span){"this rank's block", NULL, count, blocks.all.dtype},
                     1);
    }
    return own;
}

FUNCTION(allreduce)
{
    struct operation on = take_collective(call);
    struct span dst = take_span(call, "dst", WRITE);
    struct span src = take_source(call, dst);
    sley_op op = take_int(call, "op");
    return RUN(call,
               sley_allreduce(on.comm, dst.data, src.data, dst.count, dst.dtype, op, on.stream));
}

FUNCTION(reduce)
{
    struct operation on = take_collective(call);
    struct span dst, src;
    if (take_none(call)) {
        src = take_span(call, "src", READ);
        dst.data = NULL;
    } else {
        dst = take_span(call, "dst", WRITE);
        src = take_source(call, dst);
    }
    sley_op op = take_int(call, "op");
    int root = take_int(call, "root");
    return RUN(call,
               sley_reduce(on.comm, dst.data, src.data, src.count, src.dtype, op, root, on.stream));
}

FUNCTION(broadcast)
{
    struct operation on = take_collective(call);
    struct span dst = take_span(call, "dst", WRITE);
    struct span src = take_source(call, dst);
    int root = take_int(call, "root");
    return RUN(call,
               sley_broadcast(on.comm, dst.data, src.data, dst.count, dst.dtype, root, on.stream));
}

FUNCTION(allgather)
{
    struct operation on = take_collective(call);
    struct span dst = take_span(call, "dst", WRITE);
    struct span src = take_span(call, "src", READ);
    check_blocks(call, dst, src, sley_comm_size(on.comm));
    return RUN(call, sley_allgather(on.comm, dst.data, src.data, src.count, src.dtype, on.stream));
}

FUNCTION(allgatherv)
{
    struct operation on = take_collective(call);
    struct blocks dst = take_blocks(call, on.comm, "dst", WRITE);
    struct span src = take_own_block(call, on.comm, "src", READ, dst);
    return RUN(call, sley_allgatherv(on.comm, dst.all.data, src.data, dst.counts, dst.offsets,
                                     src.dtype, on.stream));
}

FUNCTION(reduce_scatter)
{
    struct operation on = take_collective(call);
    struct span dst = take_span(call, "dst", WRITE);
    struct span src = take_span(call, "src", READ);
    sley_op op = take_int(call, "op");
    check_blocks(call, src, dst, sley_comm_size(on.comm));
    return RUN(call, sley_reduce_scatter(on.comm, dst.data, src.data, dst.count, dst.dtype, op,
                                         on.stream));
}

FUNCTION(reduce_scatterv)
{
    struct operation on = take_collective(call);
    struct blocks src = take_blocks(call, on.comm, "src", READ);
    struct span dst = take_own_block(call, on.comm, "dst", WRITE, src);
    sley_op op = take_int(call, "op");
    return RUN(call, sley_reduce_scatterv(on.comm, dst.data, src.all.data, src.counts, src.offsets,
                                          dst.dtype, op, on.stream));
}

FUNCTION(alltoall)
{
    struct operation on = take_collective(call);
    struct span dst = take_span(call, "dst", WRITE);
    struct span src = take_source(call, dst);
    size_t size = sley_comm_size(on.comm);
    if (dst.count % size != 0)
        call_refuse(call, "dst has %zu elements, which %zu ranks cannot share evenly", dst.count,
                    size);
    return RUN(call,
               sley_alltoall(on.comm, dst.data, src.data, dst.count / size, dst.dtype, on.stream));
}

FUNCTION(alltoallv)
{
    struct operation on = take_collective(call);
    struct blocks dst = take_blocks(call, on.comm, "dst", WRITE);
    struct blocks src = take_blocks(call, on.comm, "src", READ);
    if (dst.all.dtype != src.all.dtype)
        check_blocks(call, dst.all, src.all, 1);
    return RUN(call, sley_alltoallv(on.comm, dst.all.data, dst.counts, dst.offsets, src.all.data,
                                    src.counts, src.offsets, src.all.dtype, on.stream));
}

FUNCTION(gather)
{
    struct operation on = take_collective(call);
    struct span src = take_span(call, "src", READ);
    void *dst = take_roots(call, "dst", WRITE, src, sley_comm_size(on.comm));
    int root = take_int(call, "root");
    return RUN(call, sley_gather(on.comm, dst, src.data, src.count, src.dtype, root, on.stream));
}

FUNCTION(scatter)
{
    struct operation on = take_collective(call);
    struct span dst = take_span(call, "dst", WRITE);
    const void *src = take_roots(call, "src", READ, dst, sley_comm_size(on.comm));
    int root = take_int(call, "root");
    return RUN(call, sley_scatter(on.comm, dst.data, src, dst.count, dst.dtype, root, on.stream));
}

FUNCTION(barrier)
{
    struct operation on = take_collective(call);
    int64_t timeout = take_timeout(call);
    return RUN(call, sley_barrier(on.comm, timeout, on.stream));
}

FUNCTION(barrier_among)
{
    struct operation on = take_operation(call, take_turn);
    int count = 0;
    const int *members = take_ints(call, "members", &count);
    int64_t timeout = take_timeout(call);
    return RUN(call, sley_barrier_among(on.comm, members, count, timeout, on.stream));
}

FUNCTION(refuse)
{
    struct operation on = take_collective(call);
    const char *reason = take_text(call, "reason");
    return RUN(call, sley_comm_refuse(on.comm, reason, on.stream));
}

FUNCTION(send)
{
    struct operation on = take_operation(call, take_turn);
    struct span src = take_span(call, "src", READ);
    int peer = take_int(call, "peer");
    int tag = take_int(call, "tag");
    return RUN(call, sley_send(on.comm, src.data, src.count, src.dtype, peer, tag, on.stream));
}

FUNCTION(recv)
{
    struct operation on = take_operation(call, take_turn);
    struct span dst = take_span(call, "dst", WRITE);
    int peer = take_int(call, "peer");
    int tag = take_int(call, "tag");
    return RUN(call, sley_recv(on.comm, dst.data, dst.count, dst.dtype, peer, tag, on.stream));
}

FUNCTION(recv_any)
{
    struct operation on = take_operation(call, take_turn);
    struct span dst = take_span(call, "dst", WRITE);
    int *sender = NULL;
    if (!take_none(call)) {
        struct span cell = take_span(call, "sender", WRITE);
        if (cell.dtype != SLEY_I32 || cell.count != 1 || (uintptr_t)cell.data % sizeof(int) != 0)
            call_refuse(call, "sender must be an array of one aligned int32");
        sender = cell.data;
    }
    int tag = take_int(call, "tag");
    return RUN(call,
               sley_recv_any(on.comm, dst.data, sender, dst.count, dst.dtype, tag, on.stream));
}

static sley_comm *take_comm_alone(struct call *call)
{
    struct handle *comm = take_handle(call, &comm_kind);
    take_turn(call, comm);
    return object_of(comm);
}

FUNCTION(op_create_premul_sum)
{
    sley_comm *comm = take_comm_alone(call);
    struct span scalar = take_span(call, "scalar", READ);
    if (scalar.count != 1)
        call_refuse(call, "scalar has %zu elements, not one", scalar.count);
    sley_op op = SLEY_SUM;
    if (!SUCCEEDS(call, sley_op_create_premul_sum(&op, comm, scalar.data, scalar.dtype)))
        return NULL;
    return PyLong_FromLong(op);
}

FUNCTION(op_destroy)
{
    sley_comm *comm = take_comm_alone(call);
    sley_op op = take_int(call, "op");
    return RUN(call, sley_op_destroy(comm, op));
}

PyMethodDef collective_functions[] = {ENTRY(allreduce),
                                      ENTRY(reduce),
                                      ENTRY(broadcast),
                                      ENTRY(allgather),
                                      ENTRY(allgatherv),
                                      ENTRY(reduce_scatter),
                                      ENTRY(reduce_scatterv),
                                      ENTRY(alltoall),
                                      ENTRY(alltoallv),
                                      ENTRY(gather),
                                      ENTRY(scatter),
                                      ENTRY(barrier),
                                      ENTRY(barrier_among),
                                      ENTRY(refuse),
                                      ENTRY(send),
                                      ENTRY(recv),
                                      ENTRY(recv_any),
                                      ENTRY(op_create_premul_sum),
                                      ENTRY(op_destroy),
                                      {0}};
