#include "device/errands.h"

#include "collective/allreduce/merge.h"
#include "collective/flow.h"
#include "collective/message_list.h"

#include <sley/group.h>
#include <sley/message.h>

#include <string.h>

/* The inner communicator counts only errands, so its stamps vouch for the caller's operation too.
 * Otherwise one that a rank had refused would go unnoticed there. */
static void countersign(struct sley_stamp *stamp, const struct sley_gpu_errand *errand)
{
    stamp->detail = sley_mix(stamp->detail, errand->call.hash);
}

/* In pieces, each reduced where it lies in the pinned buffer. */
sley_status sley_errand_allreduce(const struct sley_gpu_errand *errand)
{
    const struct sley_allreduce *whole = (const struct sley_allreduce *)errand->payload;
    const struct sley_bridge *bridge = &errand->self->bridge;
    char *pinned = sley_bridge_place(bridge, whole->src);
    sley_status st = SLEY_OK;
    int64_t done = 0;
    do {
        struct sley_allreduce piece = *whole;
        piece.src = piece.dst = pinned;
        piece.bytes = sley_min(whole->bytes - done, sley_bridge_room(bridge));
        piece.request.stamp.count = piece.count = piece.bytes / sley_dtype_size(piece.dtype);
        countersign(&piece.request.stamp, errand);
        if (piece.bytes > 0)
            st = sley_bridge_copy(errand, pinned, (const char *)whole->src + done, piece.bytes);
        if (st == SLEY_OK)
            st = sley_allreduce_run(errand->self->inner, &piece, false);
        if (st == SLEY_OK && piece.bytes > 0)
            st = sley_bridge_copy(errand, (char *)whole->dst + done, pinned, piece.bytes);
        done += piece.bytes;
    } while (st == SLEY_OK && done < whole->bytes);
    return st;
}

struct sley_extent sley_blocks_hull(const struct sley_blocks *blocks, int ranks)
{
    int64_t low = INT64_MAX;
    int64_t high = 0;
    for (int r = 0; r < ranks; r++) {
        struct sley_extent block = sley_block(blocks, r);
        if (block.bytes == 0)
            continue;
        low = sley_min(low, block.offset);
        high = sley_max(high, block.offset + block.bytes);
    }
    return high > 0 ? (struct sley_extent){low, high - low} : (struct sley_extent){0};
}

static int64_t end_of(const struct sley_blocks *blocks, int ranks)
{
    struct sley_extent hull = sley_blocks_hull(blocks, ranks);
    return hull.offset + hull.bytes;
}

/* The run of neighbouring or identical blocks that starts at `*rank`, which moves past it. */
static struct sley_extent next_run(const struct sley_blocks *blocks, int *rank, int ranks)
{
    struct sley_extent run = sley_block(blocks, (*rank)++);
    for (; *rank < ranks; ++*rank) {
        struct sley_extent block = sley_block(blocks, *rank);
        if (run.bytes == 0)
            run = block;
        else if (block.offset == run.offset + run.bytes)
            run.bytes += block.bytes;
        else if (block.bytes > 0 && (block.offset != run.offset || block.bytes != run.bytes))
            break;
    }
    return run;
}

sley_status sley_errand_flow(const struct sley_gpu_errand *errand)
{
    sley_comm *inner = errand->self->inner;
    struct sley_listed_flow listed;
    struct sley_flow *flow = memcpy(&listed, errand->payload, errand->bytes);
    sley_flow_relist(&listed, inner);
    countersign(&flow->request.stamp, errand);
    char *device_dst = flow->dst;
    const char *device_src = flow->src;
    int64_t src_bytes = sley_round_up(end_of(&flow->out, inner->size), SLEY_APART);
    char *src = sley_bridge_scratch(errand, src_bytes + end_of(&flow->in, inner->size));
    if (!src)
        return SLEY_ENOMEM;
    char *dst = src + src_bytes;
    flow->src = src;
    flow->dst = dst;

    sley_status st = SLEY_OK;
    for (int r = 0; st == SLEY_OK && r < inner->size;) {
        struct sley_extent run = next_run(&flow->out, &r, inner->size);
        if (run.bytes > 0)
            st = sley_bridge_fetch(errand, src + run.offset, device_src + run.offset, run.bytes);
    }
    if (st == SLEY_OK)
        st = sley_request_submit(inner, NULL, &flow->request, errand->bytes, SLEY_OK);
    for (int r = 0; st == SLEY_OK && r < inner->size;) {
        struct sley_extent run = next_run(&flow->in, &r, inner->size);
        if (run.bytes > 0)
            st = sley_bridge_deliver(errand, device_dst + run.offset, dst + run.offset, run.bytes);
    }
    return st;
}

sley_status sley_errand_barrier(const struct sley_gpu_errand *errand)
{
    struct sley_stamp stamp = {.kind = SLEY_CALL_BARRIER};
    countersign(&stamp, errand);
    struct sley_call call;
    sley_status st = sley_call_begin(&call, errand->self->inner, &stamp, false);
    return st == SLEY_OK ? sley_call_end(&call, sley_exchange_sync(&call)) : st;
}

sley_status sley_errand_partials(const struct sley_gpu_errand *errand)
{
    const struct sley_device_span *sums = (const struct sley_device_span *)errand->payload;
    const struct sley_bridge *bridge = &errand->self->bridge;
    sley_status st = sley_errand_barrier(errand); /* for its stamp */
    for (int64_t done = 0, piece; st == SLEY_OK && done < sums->bytes; done += piece) {
        piece = sley_min(sums->bytes - done, sley_bridge_room(bridge));
        st = sley_bridge_copy(errand, bridge->pinned, sums->data + done, piece);
        if (st == SLEY_OK)
            st = sley_allreduce(errand->self->inner, bridge->pinned, bridge->pinned,
                                piece / sizeof(float), SLEY_F32, SLEY_SUM, NULL);
        if (st == SLEY_OK)
            st = sley_bridge_copy(errand, sums->data + done, bridge->pinned, piece);
    }
    return st;
}

static sley_status post(sley_comm *comm, const struct sley_message *message, char *data)
{
    size_t count = message->bytes / sley_dtype_size(message->dtype);
    if (message->sends)
        return sley_send(comm, data, count, message->dtype, message->peer, message->tag, NULL);
    if (message->peer == SLEY_ANY_PEER)
        return sley_recv_any(comm, data, message->sender, count, message->dtype, message->tag,
                             NULL);
    return sley_recv(comm, data, count, message->dtype, message->peer, message->tag, NULL);
}

/* The messages lie one after another in `scratch`. */
static sley_status exchange(const struct sley_gpu_errand *errand, char *scratch, size_t count)
{
    const struct sley_message *messages = (const struct sley_message *)errand->payload;
    sley_status st = sley_group_start();
    for (size_t i = 0; st == SLEY_OK && i < count; scratch += messages[i++].bytes)
        st = post(errand->self->inner, &messages[i], scratch);
    sley_status ended = sley_group_end();
    return st == SLEY_OK ? ended : st;
}

sley_status sley_errand_messages(const struct sley_gpu_errand *errand)
{
    const struct sley_message *messages = (const struct sley_message *)errand->payload;
    size_t count = errand->bytes / sizeof *messages;
    size_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += messages[i].bytes;
    char *scratch = sley_bridge_scratch(errand, total);
    if (!scratch)
        return SLEY_ENOMEM;
    sley_status st = SLEY_OK;
    char *at = scratch;
    for (size_t i = 0; st == SLEY_OK && i < count; at += messages[i++].bytes) {
        if (messages[i].sends)
            st = sley_bridge_fetch(errand, at, messages[i].data, messages[i].bytes);
    }
    if (st == SLEY_OK)
        st = exchange(errand, scratch, count);
    at = scratch;
    for (size_t i = 0; st == SLEY_OK && i < count; at += messages[i++].bytes) {
        if (!messages[i].sends)
            st = sley_bridge_deliver(errand, messages[i].data, at, messages[i].bytes);
    }
    return st;
}
