/* Copies and fills, at once or on a stream. */
#include "memory.h"
#include "stream.h"

#include <stdlib.h>
#include <string.h>

struct transfer {
    void *dst;
    size_t dst_max;
    size_t count;
    bool fills;
    int value;       /* of a fill */
    const void *src; /* of a copy */
    aclrtMemcpyKind kind;
    struct cann_pins *pins;
};

static sley_status prepare(struct transfer *transfer)
{
    if ((unsigned)transfer->kind > ACL_MEMCPY_DEVICE_TO_DEVICE)
        return CANN_INVALID("kind is %d, not an aclrtMemcpyKind", (int)transfer->kind);
    if (transfer->count > transfer->dst_max)
        return CANN_INVALID("count is %zu; it must not exceed dstMax, which is %zu",
                            transfer->count, transfer->dst_max);
    struct cann_range ranges[] = {{transfer->dst, transfer->count, "dst", -1},
                                  {transfer->src, transfer->count, "src", -1}};
    return cann_pin(&transfer->pins, ranges, transfer->fills ? 1 : 2);
}

static void finish(const struct transfer *transfer, bool cancelled)
{
    if (!cancelled && transfer->count > 0) {
        if (transfer->fills)
            memset(transfer->dst, transfer->value, transfer->count);
        else
            memmove(transfer->dst, transfer->src, transfer->count);
    }
    cann_unpin(transfer->pins, NULL);
}

static aclError run_now(struct transfer transfer)
{
    sley_status st = prepare(&transfer);
    if (st == SLEY_OK)
        finish(&transfer, false);
    return cann_acl_error(st);
}

static sley_status finish_queued(void *transfer, bool cancelled)
{
    finish(transfer, cancelled);
    free(transfer);
    return SLEY_OK;
}

static sley_status queue(struct transfer transfer, sley_stream *stream)
{
    sley_status st = prepare(&transfer);
    if (st != SLEY_OK)
        return st;
    struct transfer *queued = cann_alloc(sizeof *queued);
    if (queued)
        *queued = transfer;
    st = queued ? sley_stream_call(stream, finish_queued, queued) : SLEY_ENOMEM;
    if (st != SLEY_OK) {
        finish(&transfer, true);
        free(queued);
    }
    return st;
}

static aclError run_on(aclrtStream stream, struct transfer transfer)
{
    struct cann_stream *held;
    aclError error = cann_stream_hold(stream, &held);
    if (error != ACL_SUCCESS)
        return error;
    sley_status st = queue(transfer, held->queue);
    cann_release(held);
    return cann_acl_error(st);
}

static struct transfer copy(void *dst, size_t dst_max, const void *src, size_t count,
                            aclrtMemcpyKind kind)
{
    return (struct transfer){
        .dst = dst, .dst_max = dst_max, .count = count, .src = src, .kind = kind};
}

static struct transfer fill(void *dst, size_t dst_max, int value, size_t count)
{
    return (struct transfer){
        .dst = dst, .dst_max = dst_max, .count = count, .fills = true, .value = value};
}

aclError aclrtMemcpy(void *dst, size_t dstMax, const void *src, size_t count, aclrtMemcpyKind kind)
{
    return run_now(copy(dst, dstMax, src, count, kind));
}

aclError aclrtMemset(void *dst, size_t dstMax, int32_t value, size_t count)
{
    return run_now(fill(dst, dstMax, value, count));
}

aclError aclrtMemcpyAsync(void *dst, size_t dstMax, const void *src, size_t count,
                          aclrtMemcpyKind kind, aclrtStream stream)
{
    return run_on(stream, copy(dst, dstMax, src, count, kind));
}

aclError aclrtMemsetAsync(void *dst, size_t dstMax, int32_t value, size_t count, aclrtStream stream)
{
    return run_on(stream, fill(dst, dstMax, value, count));
}
