/* The reductions that no kernel does in one pass. A chunk at a time, their sources are brought to
 * the type of partial results, joined by the same tree, and finished, all in the first cache. */
#include "base/util.h"
#include "kernel/reduce.h"

#include <string.h>

/* There is a buffer of this size for each level of the tree: 22 KiB of stack at 1,024 sources. */
#define CHUNK_BYTES 2048

union buffer {
    _Alignas(SLEY_LINE) uint8_t bytes[CHUNK_BYTES];
    float singles[CHUNK_BYTES / sizeof(float)];
    double doubles[CHUNK_BYTES / sizeof(double)];
};

/* Elements [first, first + count) of a reduction. */
struct chunk {
    const struct sley_family *family;
    const struct sley_reduction *reduction;
    sley_op join;       /* of two partial results */
    sley_dtype partial; /* bools are held as bytes of 0 and 1 */
    size_t first, count;
};

static void apply(const struct chunk *chunk, void *dst, sley_op op, const void *left,
                  const void *right)
{
    struct sley_reduction step = {.dst = dst,
                                  .dst_dtype = chunk->partial,
                                  .src_dtype = chunk->partial,
                                  .op = op,
                                  .sources = 2,
                                  .src = (const void *[]){left, right},
                                  .count = chunk->count};
    sley_reduce_local(chunk->family, &step);
}

static void scale(const struct chunk *chunk, union buffer *values, const union sley_scalar *factor)
{
    size_t count = chunk->count;
    const union sley_scalar by = *factor;
    if (chunk->partial == SLEY_F32) {
        for (size_t i = 0; i < count; i++)
            values->singles[i] *= by.single;
    } else if (chunk->partial == SLEY_F64) {
        for (size_t i = 0; i < count; i++)
            values->doubles[i] *= by.real;
    } else {
        union buffer factors;
        size_t size = sley_dtype_size(chunk->partial);
        memcpy(factors.bytes, &by, size);
        for (size_t filled = size; filled < count * size; filled *= 2)
            memcpy(factors.bytes + filled, factors.bytes, filled);
        apply(chunk, values, SLEY_PROD, values, &factors);
    }
}

/* Whether one kernel can both widen and join several sources. */
static bool sources_are_plain(const struct sley_reduction *reduction)
{
    return reduction->op == SLEY_AVG && !sley_dtype_is_fp8(reduction->src_dtype);
}

static void load(const struct chunk *chunk, union buffer *out, int first, int sources)
{
    const struct sley_reduction *reduction = chunk->reduction;
    sley_dtype from = reduction->src_dtype;
    size_t count = chunk->count;
    const void *src[SLEY_REDUCE_FAN_IN] = {0};
    for (int i = 0; i < sources; i++)
        src[i] = (const char *)reduction->src[first + i] + chunk->first * sley_dtype_size(from);

    if (reduction->op == SLEY_OP_CUSTOM) {
        memcpy(out, src[0], count * sley_dtype_size(from));
    } else if (from == SLEY_BOOL) {
        const uint8_t *truths = src[0];
        for (size_t i = 0; i < count; i++)
            out->bytes[i] = truths[i] != 0;
    } else {
        struct sley_reduction widen = {.dst = out,
                                       .dst_dtype = chunk->partial,
                                       .src_dtype = from,
                                       .op = SLEY_SUM,
                                       .sources = sources,
                                       .src = src,
                                       .count = count};
        sley_reduce_local(chunk->family, &widen);
    }
    if (reduction->op == SLEY_OP_PREMUL_SUM)
        scale(chunk, out, &reduction->recipe->factors[first]);
}

static void reduce_subtree(const struct chunk *chunk, union buffer *out, int first, int sources)
{
    if (sources <= (sources_are_plain(chunk->reduction) ? SLEY_REDUCE_FAN_IN : 1)) {
        load(chunk, out, first, sources);
        return;
    }
    int left = 1;
    while (2 * left < sources)
        left *= 2;
    union buffer right;
    reduce_subtree(chunk, out, first, left);
    reduce_subtree(chunk, &right, first + left, sources - left);
    const struct sley_recipe *recipe = chunk->reduction->recipe;
    if (chunk->join == SLEY_OP_CUSTOM)
        recipe->fn(out, &right, chunk->count, chunk->partial, recipe->arg);
    else
        apply(chunk, out, chunk->join, out, &right);
}

static void divide_integers(uint8_t *values, sley_dtype dtype, size_t count, int divisor)
{
    size_t size = sley_dtype_size(dtype);
    uint64_t sign = dtype >= SLEY_I8 && dtype <= SLEY_I64 ? UINT64_C(1) << (8 * size - 1) : 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t value = 0;
        memcpy(&value, values + i * size, size);
        value = value & sign ? -((2 * sign - value) / divisor) : value / divisor;
        memcpy(values + i * size, &value, size);
    }
}

static void divide(const struct chunk *chunk, union buffer *values, int divisor)
{
    size_t count = chunk->count;
    if (chunk->partial == SLEY_F32 && (divisor & (divisor - 1)) == 0) {
        /* The reciprocal is exact, so the bits are those of the slower division. */
        scale(chunk, values, &(union sley_scalar){.single = 1 / (float)divisor});
    } else if (chunk->partial == SLEY_F32) {
        for (size_t i = 0; i < count; i++)
            values->singles[i] /= (float)divisor;
    } else if (chunk->partial == SLEY_F64) {
        for (size_t i = 0; i < count; i++)
            values->doubles[i] /= divisor;
    } else {
        divide_integers(values->bytes, chunk->partial, count, divisor);
    }
}

static void finish(const struct chunk *chunk, union buffer *result)
{
    const struct sley_reduction *reduction = chunk->reduction;
    if (reduction->op == SLEY_AVG)
        divide(chunk, result, reduction->sources);
    size_t size = sley_dtype_size(reduction->dst_dtype);
    struct sley_reduction narrow = {
        .dst = (char *)reduction->dst + chunk->first * size,
        .copy = reduction->copy ? (char *)reduction->copy + chunk->first * size : NULL,
        .dst_dtype = reduction->dst_dtype,
        .src_dtype = chunk->partial,
        .op = SLEY_SUM,
        .sources = 1,
        .src = (const void *[]){result},
        .count = chunk->count};
    if (reduction->op == SLEY_OP_CUSTOM || reduction->dst_dtype == SLEY_BOOL) {
        narrow.dst_dtype = narrow.src_dtype = SLEY_U8; /* the bits stay as they are */
        narrow.count *= size;
    }
    sley_reduce_local(chunk->family, &narrow);
}

static sley_op join_of(sley_op op, sley_dtype dtype)
{
    if (dtype == SLEY_BOOL && op == SLEY_SUM)
        return SLEY_BOR;
    return op == SLEY_AVG || op == SLEY_OP_PREMUL_SUM ? SLEY_SUM : op;
}

static sley_dtype partial_of(sley_op op, sley_dtype dtype)
{
    if (op == SLEY_OP_CUSTOM)
        return dtype;
    return dtype == SLEY_BOOL ? SLEY_U8 : sley_partial_dtype(dtype);
}

void sley_reduce_staged(const struct sley_family *family, const struct sley_reduction *reduction)
{
    struct chunk chunk = {family,
                          reduction,
                          join_of(reduction->op, reduction->src_dtype),
                          partial_of(reduction->op, reduction->src_dtype),
                          0,
                          0};
    size_t step = CHUNK_BYTES / sley_dtype_size(chunk.partial);
    for (; chunk.first < reduction->count; chunk.first += step) {
        chunk.count = reduction->count - chunk.first < step ? reduction->count - chunk.first : step;
        union buffer result;
        reduce_subtree(&chunk, &result, 0, reduction->sources);
        finish(&chunk, &result);
    }
}
