/* Lossless weights against plain ones, and int8 and int4 against fp64, in every family. */
#include "base/util.h"
#include "kernel/gemm_nest.h"
#include "kernel/gemm_problem.h"
#include "support/values.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define UNIT SLEY_GEMM_COLUMN_UNIT
#define UNCUT (INT64_C(1) << 30)

#ifdef SLEY_EMULATED
#define FIRST_FAMILY 1
#else
#define FIRST_FAMILY 0
#endif

static const struct sley_family *family;
static uint64_t seed = 1;

/* Rows, K and N: past a block of the loop nest in each direction. */
static const int64_t large[][3] = {{1, 4131, 65}, {2, 33, 4200},  {3, 1700, 70},
                                   {8, 1601, 64}, {256, 530, 17}, {40, 290, 130}};

static struct spec spec_of(int index, sley_weights_format format)
{
    const sley_dtype dtypes[] = {SLEY_BF16, SLEY_F16, SLEY_F32};
    const int64_t blocks[] = {32, 64, 96, 128, 256, 512, UNCUT};
    const bool lossless = format == SLEY_WEIGHTS_LOSSLESS;
    struct spec spec = {.dtype = dtypes[lossless ? 0 : random_bits(&seed) % 3],
                        .rows = 1 + index % 14,
                        .k = random_between(&seed, 1, index % 3 ? 70 : 300),
                        .n = random_between(&seed, 1, 140),
                        .w_layout = random_bits(&seed) % LAYOUT_COUNT,
                        .x_layout = random_bits(&seed) % LAYOUT_COUNT,
                        .packed = true,
                        .bias_dtype = index % 2 ? SLEY_F32 : SLEY_DTYPE_NONE,
                        .format = format,
                        .block = lossless ? 0 : blocks[random_bits(&seed) % SLEY_COUNT(blocks)],
                        .seed = random_bits(&seed)};
    if ((size_t)index < SLEY_COUNT(large)) {
        spec.rows = large[index][0];
        spec.k = large[index][1];
        spec.n = large[index][2];
    }
    return spec;
}

/* What the packed weights stand for: dense, for free(). */
static float *unpacked(const struct problem *problem, size_t *bytes)
{
    const int64_t n = problem->spec.n;
    const struct sley_gemm_weights weights = problem_weights(problem, family, bytes);
    float *values = calloc(problem->spec.k * n + UNIT, sizeof(float));
    for (int64_t k = 0; k < problem->spec.k; k++)
        for (int64_t col = 0; col < n; col += UNIT)
            sley_nest_unpack(family, values + k * n + col, &weights, k, col);
    guarded_free((void *)weights.data, *bytes);
    return values;
}

static void check_lossless(struct problem *problem)
{
    const struct spec spec = problem->spec;
    float *coded = problem_run(problem, family, 0, spec.rows, UNIT * random_between(&seed, 1, 80));
    problem->spec.format = SLEY_WEIGHTS_PLAIN;
    float *plain = problem_run(problem, family, 0, spec.rows, UNCUT);
    problem->spec = spec;
    problem_check_same(problem, family, coded, plain, spec.rows * spec.n);
    free(plain);
    free(coded);
}

/* From no escapes to nothing else, with infinities, NaNs and subnormals among them. */
static void test_lossless_has_the_bits_of_plain(void **state)
{
    (void)state;
    for (int i = 0; i < 120; i++) {
        struct spec spec = spec_of(i, SLEY_WEIGHTS_LOSSLESS);
        spec.w_layout = i % 4 ? random_bits(&seed) % STRIDED : spec.w_layout;
        struct problem problem = problem_make(spec);
        const int64_t strays = spec.k * spec.n / (i % 4 == 1 ? 2 : i % 4 == 2 ? 40 : 600);
        for (int64_t s = 0; i % 4 && s < strays; s++) {
            const uint16_t bits = (uint16_t)random_bits(&seed) & (i % 5 ? 0xbfff : 0xffff);
            matrix_set(&problem.w, random_between(&seed, 0, spec.k - 1),
                       random_between(&seed, 0, spec.n - 1), load_real(&bits, SLEY_BF16, 0));
        }
        check_lossless(&problem);
        size_t bytes = 0;
        float *values = unpacked(&problem, &bytes);
        for (int64_t at = 0; at < spec.k * spec.n; at++)
            assert_true(values[at] == problem.w.values[at] || isnan(problem.w.values[at]));
        free(values);
        problem_free(&problem);
    }
}

/* Pruned ones too, whose zeros are far from the other magnitudes. */
static void test_bell_shaped_weights_take_about_12_bits(void **state)
{
    (void)state;
    for (int pruned = 0; pruned < 2; pruned++) {
        struct problem problem = problem_make((struct spec){SLEY_BF16, 1, 1024, 128, .packed = true,
                                                            .format = SLEY_WEIGHTS_LOSSLESS});
        for (int64_t at = 0; at < problem.spec.k * problem.spec.n; at++) {
            const double bell = random_real(&seed) + random_real(&seed) + random_real(&seed);
            matrix_set(&problem.w, at / 128, at % 128, pruned && at % 2 ? 0 : 0.02 * bell);
        }
        size_t bytes = 0;
        free(unpacked(&problem, &bytes));
        assert_in_range(bytes, 1024 * 128 * 12 / 8, 1024 * 128 * 124 / 80);
        problem_free(&problem);
    }
}

/* Each weight must be within half a step of its block's range. Returns the largest magnitude. */
static double check_rounding(const struct problem *problem, const float *rounded)
{
    const struct spec *spec = &problem->spec;
    const double steps = spec->format == SLEY_WEIGHTS_INT8 ? 255 : 15;
    double peak = 0;
    for (int64_t col = 0; col < spec->n; col++) {
        for (int64_t first = 0; first < spec->k; first += spec->block) {
            const int64_t end = sley_min(first + spec->block, spec->k);
            double low = INFINITY, high = -INFINITY;
            for (int64_t k = first; k < end; k++) {
                low = fmin(low, problem->w.values[k * spec->n + col]);
                high = fmax(high, problem->w.values[k * spec->n + col]);
            }
            peak = fmax(peak, fmax(high, -low));
            for (int64_t at = first * spec->n + col; at < end * spec->n; at += spec->n)
                assert_true(fabs(rounded[at] - problem->w.values[at]) <=
                            (high - low) / steps / 2 + 1e-6);
        }
    }
    return peak;
}

/* A row of x as the manual says that it is rounded. */
static void round_row(double *dst, const double *x, const struct spec *spec)
{
    const float most = spec->format == SLEY_WEIGHTS_INT8 ? 32767 : 127;
    int64_t run = spec->format == SLEY_WEIGHTS_INT8 ? 256 : 32;
    while (spec->block % run != 0)
        run /= 2;
    for (int64_t first = 0; first < spec->k; first += run) {
        const int64_t end = sley_min(first + run, spec->k);
        float peak = 1e-30F;
        for (int64_t k = first; k < end; k++)
            peak = fmaxf(peak, (float)fabs(x[k]));
        for (int64_t k = first; k < end; k++)
            dst[k] = (double)nearbyintf((float)x[k] * (most / peak)) * peak / most;
    }
}

static void check_quantised(const struct problem *problem, const float *result)
{
    const struct spec *spec = &problem->spec;
    size_t bytes = 0;
    float *w = unpacked(problem, &bytes);
    const double peak = check_rounding(problem, w);
    double *x = malloc(spec->k * sizeof(double));
    for (int64_t row = 0; row < spec->rows; row++) {
        round_row(x, problem->x.values + row * spec->k, spec);
        for (int64_t col = 0; col < spec->n; col++) {
            double want = problem->bias.data ? problem->bias.values[col] : 0, magnitude = 1;
            for (int64_t k = 0; k < spec->k; k++) {
                want += x[k] * w[k * spec->n + col];
                magnitude += fabs(x[k]) * peak;
            }
            assert_true(fabs(result[row * spec->n + col] - want) <= 1e-6 * magnitude);
        }
    }
    free(x);
    free(w);
}

static void test_quantised_against_fp64(void **state)
{
    (void)state;
    for (int i = 0; i < 160; i++) {
        struct problem problem = problem_make(spec_of(i / 2, SLEY_WEIGHTS_INT8 + i % 2));
        const struct spec *spec = &problem.spec;
        float *result = problem_run(&problem, family, 0, spec->rows, UNCUT);
        check_quantised(&problem, result);

        /* The bits depend on neither the family, the batch nor the cut. */
        const int64_t first = random_between(&seed, 0, spec->rows - 1);
        const int64_t rows = random_between(&seed, 1, sley_min(spec->rows - first, 9));
        float *other = problem_run(&problem, sley_family_at(0), first, rows, UNIT);
        problem_check_same(&problem, family, other, result + first * spec->n, rows * spec->n);
        free(other);
        free(result);
        problem_free(&problem);
    }
}

/* The largest integers, all of one sign, come nearest to overflowing a sum. */
static void test_quantised_extremes(void **state)
{
    (void)state;
    for (int format = SLEY_WEIGHTS_INT8; format <= SLEY_WEIGHTS_INT4; format++) {
        struct problem problem = problem_make(
            (struct spec){SLEY_F32, 5, 600, 20, .packed = true, .format = format, .block = UNCUT});
        const double rows[] = {1, -1, 0, 1e-38, 1e30};
        for (int64_t k = 0; k < problem.spec.k; k++) {
            for (int64_t col = 0; col < problem.spec.n; col++)
                matrix_set(&problem.w, k, col, k == 599 && col > 0 ? -1 : 1);
            for (int64_t row = 0; row < problem.spec.rows; row++)
                matrix_set(&problem.x, row, k, rows[row]);
        }
        float *result = problem_run(&problem, family, 0, problem.spec.rows, UNCUT);
        check_quantised(&problem, result);

        matrix_set(&problem.x, 1, 300, INFINITY);
        matrix_set(&problem.x, 2, 599, NAN);
        float *spoilt = problem_run(&problem, family, 0, problem.spec.rows, UNCUT);
        for (int64_t at = 0; at < problem.spec.rows * 20; at++)
            assert_true(at / 20 == 1 || at / 20 == 2 ? isnan(spoilt[at])
                                                     : spoilt[at] == result[at]);
        free(spoilt);
        free(result);
        problem_free(&problem);
    }
}

/* An argument names the only family to test. */
int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_lossless_has_the_bits_of_plain),
        cmocka_unit_test(test_bell_shaped_weights_take_about_12_bits),
        cmocka_unit_test(test_quantised_against_fp64),
        cmocka_unit_test(test_quantised_extremes),
    };
    int failures = 0;
    for (int i = FIRST_FAMILY; (family = sley_family_at(i)); i++)
        if (family->runnable() && (argc < 2 || strcmp(argv[1], family->name) == 0))
            failures += cmocka_run_group_tests_name(family->name, tests, NULL, NULL);
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
