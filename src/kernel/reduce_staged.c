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

static void load(const struct chunk *chunk, union buffer *out, const void *const *inputs, int first,
                 int sources)
{
    const struct sley_reduction *reduction = chunk->reduction;
    sley_dtype from = reduction->src_dtype;
    size_t count = chunk->count;
    size_t skipped = chunk->first * sley_dtype_size(from);
    const void *src[SLEY_REDUCE_FAN_IN] = {(const char *)inputs[0] + skipped};
    for (int i = 1; i < sources; i++)
        src[i] = (const char *)inputs[i] + skipped;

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

static void combine(const struct chunk *chunk, union buffer *left, const union buffer *right)
{
    const struct sley_recipe *recipe = chunk->reduction->recipe;
    if (chunk->join == SLEY_OP_CUSTOM)
        recipe->fn(left, right, chunk->count, chunk->partial, recipe->arg);
    else
        apply(chunk, left, chunk->join, left, right);
}

static void reduce_subtree(const struct chunk *chunk, union buffer *out, int first, int sources)
{
    if (sources <= (sources_are_plain(chunk->reduction) ? SLEY_REDUCE_FAN_IN : 1)) {
        load(chunk, out, chunk->reduction->src + first, first, sources);
        return;
    }
    int left = sley_tree_split(sources);
    union buffer right;
    reduce_subtree(chunk, out, first, left);
    reduce_subtree(chunk, &right, first + left, sources - left);
    combine(chunk, out, &right);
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

sley_dtype sley_term_dtype(sley_op op, sley_dtype dtype)
{
    if (op == SLEY_OP_CUSTOM)
        return dtype;
    return dtype == SLEY_BOOL ? SLEY_U8 : sley_partial_dtype(dtype);
}

static struct chunk before_first(const struct sley_family *family,
                                 const struct sley_reduction *reduction)
{
    return (struct chunk){.family = family,
                          .reduction = reduction,
                          .join = join_of(reduction->op, reduction->src_dtype),
                          .partial = sley_term_dtype(reduction->op, reduction->src_dtype)};
}

static bool advance(struct chunk *chunk)
{
    size_t step = CHUNK_BYTES / sley_dtype_size(chunk->partial);
    chunk->first += chunk->count;
    size_t left = chunk->reduction->count - chunk->first;
    chunk->count = left < step ? left : step;
    return left > 0;
}

void sley_reduce_staged(const struct sley_family *family, const struct sley_reduction *reduction)
{
    for (struct chunk chunk = before_first(family, reduction); advance(&chunk);) {
        union buffer result;
        reduce_subtree(&chunk, &result, 0, reduction->sources);
        finish(&chunk, &result);
    }
}

static int ranks_of(const struct sley_term *terms, int count)
{
    return terms[count - 1].first + terms[count - 1].ranks - terms->first;
}

/* Whether the terms are of one type, and the pairwise tree over them is that over their ranks. */
static bool are_alike(const struct chunk *chunk, const struct sley_term *terms, int count)
{
    const struct sley_reduction *reduction = chunk->reduction;
    int last = terms[count - 1].ranks;
    bool alike = sley_reduction_splits(reduction->src_dtype, reduction->op) &&
                 (count == 2 || last <= terms->ranks) &&
                 (chunk->partial == reduction->src_dtype || (last > 1) == (terms->ranks > 1));
    for (int i = 1; alike && i < count - 1; i++)
        alike = terms[i].ranks == terms->ranks;
    return alike;
}

/* Join such terms in one pass, into the destinations of `into`. */
static __attribute__((noinline)) void join_alike(const struct chunk *chunk,
                                                 struct sley_reduction into,
                                                 const struct sley_term *terms, int count)
{
    const void *src[SLEY_MAX_RANKS];
    into.op = chunk->reduction->op;
    into.src_dtype = terms->ranks > 1 ? chunk->partial : chunk->reduction->src_dtype;
    into.sources = count;
    into.src = src;
    for (int i = 0; i < count; i++)
        src[i] = (const char *)terms[i].data + chunk->first * sley_dtype_size(into.src_dtype);
    sley_reduce_local(chunk->family, &into);
}

static void join_terms(const struct chunk *chunk, union buffer *out, const struct sley_term *terms,
                       int count)
{
    size_t size = sley_dtype_size(chunk->partial);
    if (count == 1 && terms->ranks == 1) {
        load(chunk, out, &terms->data, terms->first, 1);
    } else if (count == 1) {
        memcpy(out, (const char *)terms->data + chunk->first * size, chunk->count * size);
    } else if (are_alike(chunk, terms, count)) {
        join_alike(
            chunk,
            (struct sley_reduction){.dst = out, .dst_dtype = chunk->partial, .count = chunk->count},
            terms, count);
    } else {
        int middle = terms->first + sley_tree_split(ranks_of(terms, count));
        int left = 1;
        while (terms[left].first < middle)
            left++;
        union buffer right;
        join_terms(chunk, out, terms, left);
        join_terms(chunk, &right, terms + left, count - left);
        combine(chunk, out, &right);
    }
}

void sley_reduce_terms(const struct sley_family *family, const struct sley_reduction *reduction,
                       const struct sley_term *terms, int count)
{
    int ranks = ranks_of(terms, count);
    if (ranks == 1 && reduction->sources > 1) {
        memcpy(reduction->dst, terms->data,
               reduction->count * sley_dtype_size(reduction->src_dtype));
        return;
    }
    bool whole = ranks == reduction->sources;
    struct chunk chunk = before_first(family, reduction);
    if (are_alike(&chunk, terms, count)) {
        struct sley_reduction into = *reduction;
        into.dst_dtype = whole ? reduction->dst_dtype : chunk.partial;
        join_alike(&chunk, into, terms, count);
        return;
    }
    size_t size = sley_dtype_size(chunk.partial);
    while (advance(&chunk)) {
        union buffer result;
        join_terms(&chunk, &result, terms, count);
        if (whole)
            finish(&chunk, &result);
        else
            memcpy((char *)reduction->dst + chunk.first * size, &result, chunk.count * size);
    }
}
