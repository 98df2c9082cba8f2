/* The epilogues against fp64 over the whole range of fp32, and the same bits from every family. */
#include "kernel/epilogue.h"
#include "kernel/family.h"
#include "support/ranks.h"
#include "support/values.h"

#include <math.h>
#include <string.h>

enum {
    GATES = 1 << 16,
    WIDEST = 2100
};

static const struct sley_epilogue_kernels *kernels_of(int index)
{
    const struct sley_family *family = sley_family_at(index);
    return family && family->runnable() ? family->epilogue : NULL;
}

static void check_gate(float got, double gate)
{
    double want = gate / (1 + exp(-gate));
    if (isnan(want))
        assert_memory_equal(&got, &(uint32_t){0x7fc00000}, sizeof got);
    else if (got != want && !(fabs(got - want) <= 4 * 0x1p-24 * fabs(want) + 0x1p-142))
        fail_msg("silu(%a) is %a, not %a", gate, got, want);
}

static void swiglu_is_accurate_everywhere(void **state)
{
    (void)state;
    static float gates[GATES], ones[GATES], first[GATES], got[GATES];
    uint64_t random = 1;
    for (uint32_t i = 0; i < GATES; i++) {
        /* Every exponent, with zeros, infinities and NaNs; and more of where exp() matters. */
        memcpy(&gates[i], &(uint32_t){i << 16}, sizeof *gates);
        if (i % 2)
            gates[i] = (float)(random_real(&random) * (i % 4 == 1 ? 120 : 8));
        ones[i] = 1;
    }
    kernels_of(0)->swiglu(memcpy(first, gates, sizeof gates), ones, GATES);
    for (int i = 0; i < GATES; i++)
        check_gate(first[i], gates[i]);
    for (int f = 1; kernels_of(f); f++) {
        kernels_of(f)->swiglu(memcpy(got, gates, sizeof gates), ones, GATES);
        assert_memory_equal(got, first, sizeof got);
    }
}

/* It ends at an unreadable page. */
static void *random_row(uint64_t *random, sley_dtype dtype, size_t count)
{
    void *row = guarded_alloc(count * sley_dtype_size(dtype));
    for (size_t i = 0; i < count; i++)
        store_real(row, dtype, (int64_t)i, random_real(random) * 3);
    return row;
}

static void check_norm(const struct sley_norm_row *row, sley_dtype residual, sley_dtype weight)
{
    double squares = 0;
    for (int64_t i = 0; i < (int64_t)row->count; i++)
        squares += pow(load_real(row->residual_out, residual, i), 2);
    double rms = sqrt(squares / (double)row->count + row->epsilon);
    for (int64_t i = 0; i < (int64_t)row->count; i++) {
        double want =
            load_real(row->residual_out, residual, i) / rms * load_real(row->weight, weight, i);
        double bound = (unit_roundoff(row->dtype) + 8 * 0x1p-24) * fabs(want) + 0x1p-25;
        assert_true(fabs(load_real(row->y, row->dtype, i) - want) <= bound);
    }
}

static void compare_norms(uint64_t random)
{
    static const sley_dtype types[] = {SLEY_BF16, SLEY_F16, SLEY_F32};
    static float first[2][WIDEST];
    struct sley_norm_row row = {.dtype = types[random % 3],
                                .wide_residual = random / 3 % 2,
                                .wide_weight = random / 6 % 2,
                                .epsilon = 1e-5};
    row.count = random_between(&random, 1, random % 5 ? 70 : WIDEST);
    sley_dtype residual = row.wide_residual ? SLEY_F32 : row.dtype;
    sley_dtype weight = row.wide_weight ? SLEY_F32 : row.dtype;
    const sley_dtype dtypes[] = {row.dtype, residual, row.dtype, residual, weight};
    void *rows[5];
    for (int i = 0; i < 5; i++)
        rows[i] = random_row(&random, dtypes[i], row.count);
    row.y = rows[0];
    row.residual_out = rows[1];
    row.x = rows[2];
    row.residual = rows[3];
    row.weight = rows[4];
    for (int f = 0; kernels_of(f); f++) {
        kernels_of(f)->norm(&row);
        check_norm(&row, residual, weight);
        for (int i = 0; i < 2; i++) {
            size_t bytes = row.count * sley_dtype_size(dtypes[i]);
            if (f == 0)
                memcpy(first[i], rows[i], bytes);
            assert_memory_equal(rows[i], first[i], bytes);
            memset(rows[i], 0, bytes);
        }
    }
    for (int i = 0; i < 5; i++)
        guarded_free(rows[i], row.count * sley_dtype_size(dtypes[i]));
}

static void every_family_norms_alike(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 180; seed++)
        compare_norms(seed);
}

static void a_nan_fills_its_row_and_zeros_stay(void **state)
{
    (void)state;
    for (int f = 0; kernels_of(f); f++) {
        uint16_t values[37] = {0};
        struct sley_norm_row row = {values, values, SLEY_BF16, .epsilon = 1e-6, .count = 37};
        kernels_of(f)->norm(&row);
        assert_memory_equal(values, (uint16_t[37]){0}, sizeof values);
        values[5] = 0xffff;
        kernels_of(f)->norm(&row);
        for (int i = 0; i < 37; i++)
            assert_int_equal(values[i], 0x7fc0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(swiglu_is_accurate_everywhere),
        cmocka_unit_test(every_family_norms_alike),
        cmocka_unit_test(a_nan_fills_its_row_and_zeros_stay),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
