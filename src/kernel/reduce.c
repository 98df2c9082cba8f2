#include "kernel/reduce.h"

#include "base/util.h"

#include <assert.h>

/* With more sources than a kernel takes, partial results pass through buffers of this size: two
 * for each level of the tree, so 14 KiB of stack at 1,024 sources. */
#define CHUNK_BYTES 1024

/* Elements [first, first + count) of a reduction. */
struct chunk {
    const struct sley_reduce_kernels *kernels;
    const struct sley_reduction *reduction;
    size_t first, count;
};

static sley_reduce_fn *find_kernel(const struct sley_reduce_kernels *kernels, sley_op op,
                                   sley_dtype from, sley_dtype to)
{
    sley_reduce_fn *kernel = kernels->run[op][from][to];
    return kernel || !kernels->rest ? kernel : kernels->rest->run[op][from][to];
}

static void reduce_subtree(const struct chunk *chunk, void *dst, void *copy, sley_dtype dst_dtype,
                           const void *const *src, int sources)
{
    sley_dtype from = chunk->reduction->src_dtype;
    sley_op op = chunk->reduction->op;
    if (sources <= SLEY_REDUCE_FAN_IN) {
        const void *leaves[SLEY_REDUCE_FAN_IN];
        size_t offset = chunk->first * sley_dtype_size(from);
        for (int i = 0; i < sources; i++)
            leaves[i] = (const char *)src[i] + offset;
        find_kernel(chunk->kernels, op, from, dst_dtype)(dst, copy, leaves, sources, chunk->count);
        return;
    }

    int left = SLEY_REDUCE_FAN_IN;
    while (2 * left < sources)
        left *= 2;
    _Alignas(SLEY_LINE) char partials[2][CHUNK_BYTES];
    sley_dtype partial = sley_partial_dtype(from);
    reduce_subtree(chunk, partials[0], NULL, partial, src, left);
    reduce_subtree(chunk, partials[1], NULL, partial, src + left, sources - left);
    const void *halves[] = {partials[0], partials[1]};
    find_kernel(chunk->kernels, op, partial, dst_dtype)(dst, copy, halves, 2, chunk->count);
}

/* Kept out of line, so that the common case needs no stack frame. */
static __attribute__((noinline)) void reduce_in_chunks(const struct sley_reduce_kernels *kernels,
                                                       const struct sley_reduction *reduction)
{
    size_t step = CHUNK_BYTES / sley_dtype_size(sley_partial_dtype(reduction->src_dtype));
    size_t dst_size = sley_dtype_size(reduction->dst_dtype);
    for (size_t first = 0; first < reduction->count; first += step) {
        size_t left = reduction->count - first;
        struct chunk chunk = {kernels, reduction, first, left < step ? left : step};
        char *dst = (char *)reduction->dst + first * dst_size;
        char *copy = reduction->copy ? (char *)reduction->copy + first * dst_size : NULL;
        reduce_subtree(&chunk, dst, copy, reduction->dst_dtype, reduction->src, reduction->sources);
    }
}

/* The bitwise kernels take bytes, whatever the type. */
static __attribute__((noinline)) void reduce_bytes(const struct sley_family *family,
                                                   struct sley_reduction reduction)
{
    reduction.count *= sley_dtype_size(reduction.src_dtype);
    reduction.dst_dtype = reduction.src_dtype = SLEY_U8;
    sley_reduce_local(family, &reduction);
}

void sley_reduce_local(const struct sley_family *family, const struct sley_reduction *reduction)
{
    assert(reduction->sources >= 1 && reduction->sources <= SLEY_MAX_RANKS);
    sley_op op = reduction->op;
    sley_dtype from = reduction->src_dtype;
    sley_reduce_fn *kernel =
        op <= SLEY_BXOR ? find_kernel(family->reduce, op, from, reduction->dst_dtype) : NULL;
    if (kernel && reduction->sources <= SLEY_REDUCE_FAN_IN)
        kernel(reduction->dst, reduction->copy, reduction->src, reduction->sources,
               reduction->count);
    else if (kernel)
        reduce_in_chunks(family->reduce, reduction);
    else if (op >= SLEY_BAND && sley_reduction_splits(from, op))
        reduce_bytes(family, *reduction);
    else
        sley_reduce_staged(family, reduction);
}

const char *sley_op_name(sley_op kind)
{
    static const char *const names[] = {
        [SLEY_SUM] = "sum",
        [SLEY_PROD] = "product",
        [SLEY_MIN] = "min",
        [SLEY_MAX] = "max",
        [SLEY_AVG] = "average",
        [SLEY_BAND] = "bitwise and",
        [SLEY_BOR] = "bitwise or",
        [SLEY_BXOR] = "bitwise xor",
        [SLEY_OP_PREMUL_SUM] = "premultiplied sum",
        [SLEY_OP_CUSTOM] = "the caller's function",
    };
    return (size_t)kind < SLEY_COUNT(names) ? names[kind] : "an unknown op";
}
