/* sley_convert(), through the public API. */
#include "support/values.h"

#include <fenv.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static const sley_dtype reals[] = {SLEY_F32, SLEY_F16, SLEY_BF16, SLEY_F64};

static void check(sley_dtype to, const void *src, sley_dtype from, size_t count)
{
    size_t bytes = count * sley_dtype_size(to);
    char *expected = malloc(bytes + 1);
    char *room = guarded_alloc(bytes + count % 2);
    assert_non_null(expected);
    for (int64_t i = 0; i < (int64_t)count; i++)
        store_real(expected, to, i, load_real(src, from, i));
    assert_int_equal(sley_convert(room, to, src, from, count), SLEY_OK);
    assert_memory_equal(room, from == to ? src : expected, bytes);
    guarded_free(room, bytes + count % 2);
    free(expected);
}

static void test_random_bits_between_all_types(void **state)
{
    (void)state;
    static const size_t counts[] = {0, 1, 7, 64, 511, 513, 20001};
    uint64_t seed = 1;
    for (size_t c = 0; c < sizeof counts / sizeof *counts; c++) {
        for (int from = 0; from < 4; from++) {
            size_t bytes = counts[c] * sley_dtype_size(reals[from]) + c % 2;
            unsigned char *src = guarded_alloc(bytes);
            for (size_t i = 0; i < bytes; i++)
                src[i] = (unsigned char)random_bits(&seed);
            for (int to = 0; to < 4; to++)
                check(reals[to], src, reals[from], counts[c]);
            guarded_free(src, bytes);
        }
    }
}

/* Rounding to fp32 first would move the neighbours of a midpoint onto it. */
static void test_fp64_rounds_once(void **state)
{
    (void)state;
    static uint16_t bits[UINT16_MAX + 1];
    static double near[UINT16_MAX + 1][3];
    for (int i = 0; i <= UINT16_MAX; i++)
        bits[i] = (uint16_t)i;
    for (sley_dtype dtype = SLEY_F16; dtype <= SLEY_BF16; dtype++) {
        for (int i = 0; i <= UINT16_MAX; i++) {
            double gap = load_real(bits, dtype, i | 1) - load_real(bits, dtype, i & ~1);
            near[i][0] = load_real(bits, dtype, i) + gap / 2;
            near[i][1] = nextafter(near[i][0], INFINITY);
            near[i][2] = nextafter(near[i][0], -INFINITY);
        }
        check(dtype, near, SLEY_F64, sizeof near / sizeof(double));
        for (int to = 0; to < 4; to++)
            check(reals[to], bits, dtype, UINT16_MAX + 1);
    }
}

static void test_the_callers_rounding_mode_is_ignored_and_kept(void **state)
{
    (void)state;
    static const double value = 1 + 0x1p-40;
    static volatile float one = 1;
    float converted = 0;
    assert_int_equal(fesetround(FE_UPWARD), 0);
    sley_status status = sley_convert(&converted, SLEY_F32, &value, SLEY_F64, 1);
    volatile float rounded_up = one + 0x1p-40F;
    fesetround(FE_TONEAREST);
    assert_int_equal(status, SLEY_OK);
    assert_true(converted == 1);
    assert_true(rounded_up > 1);
}

#ifdef __aarch64__
static uint64_t exchange_fpcr(uint64_t mode)
{
    uint64_t before;
    __asm__ volatile("mrs %0, fpcr\n\tmsr fpcr, %1" : "=&r"(before) : "r"(mode) : "memory");
    return before;
}

/* Two modes that <fenv.h> has no name for: flushing subnormals, and an fp16 without infinities. */
static void test_the_callers_fpcr_is_ignored_and_kept(void **state)
{
    (void)state;
    const uint64_t mode = 1 << 24 | 1 << 26;
    static const float values[] = {0x1p-130F, INFINITY};
    uint16_t bf16[2], f16[2];
    uint64_t before = exchange_fpcr(mode);
    bool done = sley_convert(bf16, SLEY_BF16, values, SLEY_F32, 2) == SLEY_OK &&
                sley_convert(f16, SLEY_F16, values, SLEY_F32, 2) == SLEY_OK;
    assert_int_equal(exchange_fpcr(before), mode);
    assert_true(done && bf16[0] == 0x0008 && f16[1] == 0x7c00);
}
#endif

static void assert_refused(sley_status status, const char *cause)
{
    assert_int_equal(status, SLEY_EINVAL);
    assert_non_null(strstr(sley_last_error(), cause));
}

static void test_bad_arguments_are_named(void **state)
{
    (void)state;
    float a[4] = {0}, b[4] = {0};
    assert_refused(sley_convert(a, SLEY_I32, b, SLEY_F32, 4), "dst is int32");
    assert_refused(sley_convert(a, SLEY_F32, b, (sley_dtype)99, 4), "src is an unknown type");
    assert_refused(sley_convert(NULL, SLEY_F16, b, SLEY_F32, 4), "dst");
    assert_refused(sley_convert(a, SLEY_F16, NULL, SLEY_F32, 4), "src");
    assert_refused(sley_convert(a + 1, SLEY_F16, a, SLEY_F32, 4), "overlaps");
    assert_refused(sley_convert(a, SLEY_F16, b, SLEY_F32, SIZE_MAX), "limit");
    assert_int_equal(sley_convert(NULL, SLEY_F16, NULL, SLEY_F32, 0), SLEY_OK);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_random_bits_between_all_types),
        cmocka_unit_test(test_fp64_rounds_once),
        cmocka_unit_test(test_the_callers_rounding_mode_is_ignored_and_kept),
#ifdef __aarch64__
        cmocka_unit_test(test_the_callers_fpcr_is_ignored_and_kept),
#endif
        cmocka_unit_test(test_bad_arguments_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
