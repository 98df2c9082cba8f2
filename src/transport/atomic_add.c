/* Sums are made a block at a time by the vector kernels, from a snapshot, and then swapped in a
 * word at a time. The swaps are relaxed: a later signal or flush publishes them. */
#include "transport/atomic_add.h"

#include "base/fpmode.h"
#include "base/util.h"
#include "kernel/reduce.h"

#include <stdatomic.h>

#define WORD sizeof(uint64_t)
#define BLOCK_WORDS 64

struct adder {
    const struct sley_family *family;
    sley_dtype dtype;
    size_t size; /* of an element */
};

static void sum(const struct adder *adder, void *dst, const void *a, const void *b, size_t bytes)
{
    sley_reduce_local(adder->family, &(struct sley_reduction){.dst = dst,
                                                              .dst_dtype = adder->dtype,
                                                              .src_dtype = adder->dtype,
                                                              .op = SLEY_SUM,
                                                              .sources = 2,
                                                              .src = (const void *[]){a, b},
                                                              .count = bytes / adder->size});
}

#define SWAP(place, expected, desired)                                                             \
    atomic_compare_exchange_weak_explicit(place, expected, desired, memory_order_relaxed,          \
                                          memory_order_relaxed)

#define DEFINE_ADD(name, type)                                                                     \
    static void name(const struct adder *adder, void *dst, const void *src)                        \
    {                                                                                              \
        _Atomic(type) *place = dst;                                                                \
        type seen = atomic_load_explicit(place, memory_order_relaxed);                             \
        type total;                                                                                \
        do {                                                                                       \
            sum(adder, &total, &seen, src, sizeof total);                                          \
        } while (!SWAP(place, &seen, total));                                                      \
    }

DEFINE_ADD(add_8_bits, uint8_t)
DEFINE_ADD(add_16_bits, uint16_t)
DEFINE_ADD(add_32_bits, uint32_t)
DEFINE_ADD(add_word, uint64_t)

/* The elements beside a whole word, whose neighbours are not ours to touch. */
static void add_edge(const struct adder *adder, char *dst, const char *src, size_t bytes)
{
    for (size_t i = 0; i < bytes; i += adder->size) {
        if (adder->size == 1)
            add_8_bits(adder, dst + i, src + i);
        else if (adder->size == 2)
            add_16_bits(adder, dst + i, src + i);
        else
            add_32_bits(adder, dst + i, src + i);
    }
}

static void add_block(const struct adder *adder, _Atomic uint64_t *dst, const char *src,
                      size_t words)
{
    uint64_t seen[BLOCK_WORDS];
    uint64_t totals[BLOCK_WORDS];
    for (size_t i = 0; i < words; i++)
        seen[i] = atomic_load_explicit(&dst[i], memory_order_relaxed);
    sum(adder, totals, seen, src, words * WORD);
    for (size_t i = 0; i < words; i++) {
        uint64_t expected = seen[i];
        if (!SWAP(&dst[i], &expected, totals[i]))
            add_word(adder, (void *)&dst[i], src + i * WORD);
    }
}

void sley_atomic_add(const struct sley_family *family, void *dst, const void *src, size_t bytes,
                     sley_dtype dtype)
{
    struct adder adder = {family, dtype, sley_dtype_size(dtype)};
    char *to = dst;
    const char *from = src;
    sley_fpmode mode = sley_fpmode_enter();
    size_t done = sley_min(-(uintptr_t)dst % WORD, bytes);
    add_edge(&adder, to, from, done);
    while (bytes - done >= WORD) {
        size_t words = sley_min((bytes - done) / WORD, BLOCK_WORDS);
        add_block(&adder, (void *)(to + done), from + done, words);
        done += words * WORD;
    }
    add_edge(&adder, to + done, from + done, bytes - done);
    sley_fpmode_leave(mode);
}
