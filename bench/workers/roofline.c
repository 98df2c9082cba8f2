/* The limits of a core: "peak INSTRUCTION" and "read BYTES STREAMS AHEAD".
 *
 * A task's one value is the work of a run, in floating-point operations or bytes. It is counted
 * from the loop's own results, so a loop that the compiler had cut short could not pass. */
#include "worker.h"

#include <immintrin.h>
#include <stdlib.h>
#include <string.h>

#define STEPS 65536 /* few enough for an fp32 accumulator to count exactly */
#define LINE 64

#define UNROLLED _Pragma("GCC unroll 24")
#define AVX2 __attribute__((target("avx2,fma")))
#define AVX512 __attribute__((target("avx512f")))
#define AVX512BF16 __attribute__((target("avx512f,avx512bf16")))

struct limit {
    struct task task;
    double work;
    size_t bytes, streams;
    size_t ahead; /* bytes to prefetch ahead of each stream, or 0 */
};

static uint32_t *ones; /* what all the read tasks read */

/* Every product is 1, so the sums count the multiply-adds. There are enough independent chains to
 * cover the instruction's latency, and the empty statements hide their values from the compiler. */
#define DEFINE_PEAK(name, target, vector, chains, operand, step)                                   \
    static target void name(struct task *task)                                                     \
    {                                                                                              \
        vector one = (vector)(operand), sums[chains] = {0};                                        \
        __asm__("" : "+v"(one));                                                                   \
        UNROLLED for (int c = 0; c < (chains); c++) __asm__ volatile("" : "+v"(sums[c]));          \
        for (int i = 0; i < STEPS; i++) {                                                          \
            UNROLLED for (int c = 0; c < (chains); c++) sums[c] = step;                            \
        }                                                                                          \
        vector total = {0};                                                                        \
        UNROLLED for (int c = 0; c < (chains); c++) total += sums[c];                              \
        ((struct limit *)task)->work = 2.0 * total[0] * sizeof total / sizeof(float);              \
    }

DEFINE_PEAK(peak_avx2, AVX2, __m256, 12, _mm256_set1_ps(1), _mm256_fmadd_ps(one, one, sums[c]))
DEFINE_PEAK(peak_avx512, AVX512, __m512, 24, _mm512_set1_ps(1), _mm512_fmadd_ps(one, one, sums[c]))
DEFINE_PEAK(peak_avx512bf16, AVX512BF16, __m512, 24, _mm512_set1_epi32(0x3f803f80),
            _mm512_dpbf16_ps(sums[c], (__m512bh)one, (__m512bh)one))

#define DEFINE_READ(name, target, width)                                                           \
    static target void name(struct task *task)                                                     \
    {                                                                                              \
        typedef uint32_t words __attribute__((vector_size(width)));                                \
        struct limit *limit = (struct limit *)task;                                                \
        size_t length = stream_bytes(limit), ahead = limit->ahead;                                 \
        const char *start = (const char *)ones, *end = start + length * limit->streams;            \
        words sum = {0};                                                                           \
        for (size_t offset = 0; offset < length; offset += 2 * LINE) {                             \
            for (const char *at = start + offset; at < end; at += length) {                        \
                if (ahead) {                                                                       \
                    __builtin_prefetch(at + ahead);                                                \
                    __builtin_prefetch(at + ahead + LINE);                                         \
                }                                                                                  \
                for (size_t i = 0; i < 2 * LINE / (width); i++)                                    \
                    sum += ((const words *)at)[i];                                                 \
            }                                                                                      \
        }                                                                                          \
        limit->work = 0;                                                                           \
        for (size_t i = 0; i < (width) / sizeof(uint32_t); i++)                                    \
            limit->work += (double)sum[i] * sizeof(uint32_t);                                      \
    }

/* An odd number of line pairs, so that the streams do not compete for the same cache sets. */
static size_t stream_bytes(const struct limit *limit)
{
    return ((limit->bytes / limit->streams / (2 * LINE) - 1) | 1) * 2 * LINE;
}

DEFINE_READ(read_avx2, AVX2, 32)
DEFINE_READ(read_avx512, AVX512, 64)

static double value(const struct task *task, size_t index)
{
    (void)index;
    return ((const struct limit *)task)->work;
}

typedef void run_fn(struct task *task);

static run_fn *find_peak(const char *instruction)
{
    if (strcmp(instruction, "avx512bf16") == 0)
        return __builtin_cpu_supports("avx512bf16") ? peak_avx512bf16 : NULL;
    if (strcmp(instruction, "avx512") == 0)
        return __builtin_cpu_supports("avx512f") ? peak_avx512 : NULL;
    return peak_avx2;
}

static void grow_ones(size_t bytes)
{
    static size_t held;
    if (bytes <= held)
        return;
    free(ones);
    ones = worker_alloc(bytes);
    held = bytes;
    for (size_t i = 0; i < bytes / sizeof *ones; i++)
        ones[i] = 1;
}

struct task *task_prepare(char **words)
{
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        worker_fail("the roofline needs a CPU with AVX2 and FMA");
    struct limit limit = {.task.value = value};
    if (strcmp(next_word(&words), "peak") == 0) {
        limit.task.run = find_peak(next_word(&words));
    } else {
        limit.task.run = __builtin_cpu_supports("avx512f") ? read_avx512 : read_avx2;
        limit.bytes = (size_t)next_number(&words);
        limit.streams = (size_t)next_number(&words);
        limit.ahead = (size_t)next_number(&words);
        grow_ones(limit.bytes + limit.ahead);
    }
    return limit.task.run ? memcpy(worker_alloc(sizeof limit), &limit, sizeof limit) : NULL;
}
