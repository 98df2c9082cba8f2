/* Every family's token kernels against scalar code, bit for bit, on any bits at all. */
#include "kernel/token.h"

#include "base/util.h"
#include "kernel/family.h"
#include "support/ranks.h"
#include "support/values.h"

#include <math.h>
#include <string.h>

#define MOST_SOURCES 5
#define MOST_COUNT 700
#define ROOM (MOST_COUNT * sizeof(float))
#define TRIALS 300

static const sley_dtype dtypes[] = {SLEY_F32, SLEY_F16, SLEY_BF16, SLEY_I8};
static char *buffers[2 * SLEY_HAND_OVER_ROWS];

/* An array that ends at an unreadable page. */
static char *place(int buffer, sley_dtype dtype, size_t count)
{
    return buffers[buffer] + ROOM - count * sley_dtype_size(dtype);
}

/* Ordinary values, subnormal ones, or any bits. */
static char *draw_array(int buffer, sley_dtype dtype, size_t count, uint64_t *state)
{
    char *array = place(buffer, dtype, count);
    int64_t kind = dtype == SLEY_I8 ? 0 : random_between(state, 0, 3);
    double tiny = dtype == SLEY_F16 ? 0x1p-20 : dtype == SLEY_BF16 ? 0x1p-130 : 0x1p-141;
    for (size_t i = 0; kind == 0 && i < count * sley_dtype_size(dtype); i++)
        array[i] = (char)random_bits(state);
    for (size_t i = 0; kind != 0 && i < count; i++)
        store_real(array, dtype, (int64_t)i, random_real(state) * (kind == 1 ? tiny : 8));
    return array;
}

static float element(const char *array, sley_dtype dtype, size_t i)
{
    return dtype == SLEY_I8 ? (float)(int8_t)array[i] : (float)load_real(array, dtype, (int64_t)i);
}

static void try_sum(const struct sley_token_kernels *kernels, uint64_t *state)
{
    const char *src[MOST_SOURCES];
    float weights[MOST_SOURCES];
    bool claim[MOST_SOURCES];
    struct sley_weighted_sum sum = {.src = src, .weights = weights, .claim = claim};
    sum.dst_dtype = dtypes[random_between(state, 0, 2)];
    sum.src_dtype = dtypes[random_between(state, 0, 3)];
    sum.sources = (int)random_between(state, 0, MOST_SOURCES);
    sum.count = (size_t)random_between(state, 0, MOST_COUNT);
    sum.dst = place(MOST_SOURCES, sum.dst_dtype, sum.count);
    for (int s = 0; s < sum.sources; s++) {
        src[s] = draw_array(s, sum.src_dtype, sum.count, state);
        weights[s] = random_between(state, 0, 7) ? (float)random_real(state) : -0.0F;
        claim[s] = random_between(state, 0, 1);
    }
    char wanted[ROOM];
    for (size_t i = 0; i < sum.count; i++) {
        float total = 0;
        for (int s = 0; s < sum.sources; s++) {
            float product = weights[s] * element(src[s], sum.src_dtype, i);
            total = s == 0 ? product : total + product;
        }
        store_real(wanted, sum.dst_dtype, (int64_t)i, total);
    }
    kernels->weighted_sum(&sum);
    assert_memory_equal(sum.dst, wanted, sum.count * sley_dtype_size(sum.dst_dtype));
}

static void try_quantizing(const struct sley_token_kernels *kernels, uint64_t *state)
{
    sley_dtype dtype = dtypes[random_between(state, 0, 2)];
    size_t count = (size_t)random_between(state, 0, 100);
    const char *src = draw_array(0, dtype, count, state);
    float peak = 0;
    bool finite = true;
    for (size_t i = 0; i < count; i++) {
        finite = finite && isfinite(element(src, dtype, i));
        peak = fmaxf(peak, fabsf(element(src, dtype, i)));
    }
    float scale = kernels->int8_scale(src, dtype, count);
    assert_true(finite ? scale == peak / 127 : isnan(scale));
    int8_t *levels = (int8_t *)place(1, SLEY_I8, count);
    kernels->quantize(levels, src, dtype, count, scale);
    for (size_t i = 0; i < count; i++) {
        float ratio = scale > 0 ? element(src, dtype, i) / scale : 0;
        assert_true(levels[i] == lrintf(fmaxf(-127, fminf(ratio, 127))));
    }
}

static void try_handing_over(const struct sley_token_kernels *kernels, uint64_t *state)
{
    struct sley_hand_over copies = {.bytes = (size_t)random_between(state, 0, ROOM)};
    copies.rows = (int)random_between(state, 0, SLEY_HAND_OVER_ROWS);
    for (int row = 0; row < copies.rows; row++) {
        copies.src[row] = draw_array(2 * row, SLEY_I8, copies.bytes, state);
        copies.dst[row] = place(2 * row + 1, SLEY_I8, copies.bytes);
    }
    kernels->hand_over(&copies);
    for (int row = 0; row < copies.rows; row++)
        assert_memory_equal(copies.dst[row], copies.src[row], copies.bytes);
}

static void every_family_matches_scalar_code(void **state)
{
    (void)state;
    const struct sley_family *family;
    for (int index = 0; (family = sley_family_at(index)); index++) {
        for (uint64_t seed = 0; family->runnable() && seed < TRIALS; seed++) {
            uint64_t random = seed;
            try_sum(family->token, &random);
            try_quantizing(family->token, &random);
            try_handing_over(family->token, &random);
        }
    }
}

int main(void)
{
    for (size_t i = 0; i < SLEY_COUNT(buffers); i++)
        buffers[i] = guarded_alloc(ROOM);
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_family_matches_scalar_code)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
