/* sley_gemm_run() against fp64. The native build tests each family that this CPU can run, and the
 * emulated build every x86 one. */
#include "base/util.h"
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

/* The portable family has nothing to emulate. */
#ifdef SLEY_EMULATED
#define FIRST_FAMILY 1
#else
#define FIRST_FAMILY 0
#endif

static const sley_dtype dtypes[] = {SLEY_BF16, SLEY_F16, SLEY_F32};
static const struct sley_family *family;
static uint64_t seed = 1;

/* Every pairing of a type with packed, [K,N] and [N,K] weights. */
#define FORMS 9

static struct spec spec_of(int form, int64_t rows, int64_t k, int64_t n)
{
    struct spec spec = {.dtype = dtypes[form % 3], .rows = rows, .k = k, .n = n};
    const sley_dtype biases[] = {SLEY_DTYPE_NONE, SLEY_F32, spec.dtype};
    spec.packed = form / 3 % 3 == 2;
    spec.w_layout = spec.packed ? random_bits(&seed) % LAYOUT_COUNT : (unsigned)form / 3 % 3;
    spec.bias_dtype = biases[random_bits(&seed) % SLEY_COUNT(biases)];
    spec.seed = random_bits(&seed);
    return spec;
}

/* Every scale is equally likely. */
static int64_t random_size(int64_t high)
{
    return (int64_t)pow((double)high + 1, (random_real(&seed) + 1) / 2);
}

static void check_and_free(struct problem problem)
{
    float *result = problem_run(&problem, family, 0, problem.spec.rows, UNCUT);
    problem_check(&problem, family, result);
    free(result);
    problem_free(&problem);
}

static void check(struct spec spec)
{
    check_and_free(problem_make(spec));
}

static void test_random_shapes_and_strides(void **state)
{
    (void)state;
    for (int i = 0; i < 400; i++) {
        int64_t rows = random_size(SLEY_GEMM_MAX_ROWS);
        int64_t n = random_between(&seed, 1, 200);
        struct spec spec = spec_of(i, rows, random_size(sley_min(2000 / rows + 40, 500)), n);
        spec.w_layout = i % 4 == 0 ? STRIDED : spec.w_layout;
        spec.x_layout = random_bits(&seed) % LAYOUT_COUNT;
        check(spec);
    }
}

static void test_every_number_of_rows(void **state)
{
    (void)state;
    for (int rows = 1; rows <= 26; rows++)
        for (int form = 0; form < FORMS; form++)
            check(spec_of(form, rows, 37, UNIT));
    for (int rows = 27; rows <= SLEY_GEMM_MAX_ROWS; rows++)
        check(spec_of(rows, rows, 3, 17));
}

static void test_every_short_k_from_zero(void **state)
{
    (void)state;
    for (int k = 0; k <= 66; k++)
        for (int form = 0; form < FORMS; form++)
            check(spec_of(form, 1 + k % 2, k, UNIT + k % 3));
}

/* Past the size of a block in each direction, and of the scratch. */
static void test_several_blocks(void **state)
{
    (void)state;
    const int64_t shapes[][3] = {{1, 4131, 65}, {2, 33, 4200}, {5, 1101, 64},
                                 {8, 200, 330}, {25, 801, 64}, {50, 290, 70}};
    for (int form = 0; form < FORMS; form++)
        for (size_t i = 0; i < SLEY_COUNT(shapes); i++)
            check(spec_of(form, shapes[i][0], shapes[i][1], shapes[i][2]));
    for (int form = 0; form < 3; form++) {
        struct spec spec = spec_of(FORMS - 1 - form, SLEY_GEMM_MAX_ROWS, 641, 3);
        spec.x_layout = BY_COLUMNS;
        check(spec);
    }
}

/* Each must reach its own row or column, as itself, and no other. Those near the end of K lie
 * beside padding, or where two loads overlap. */
static void test_infinities_and_nans(void **state)
{
    (void)state;
    const double specials[] = {INFINITY, -INFINITY, NAN};
    for (int i = 0; i < 20 * FORMS; i++) {
        struct spec spec = spec_of(i, random_size(60), random_between(&seed, 1, 70),
                                   random_between(&seed, UNIT - 4, UNIT + 20));
        spec.w_layout = spec.w_layout == STRIDED ? BY_ROWS : spec.w_layout;
        spec.x_layout = random_bits(&seed) % 2 ? BY_ROWS : BY_COLUMNS;
        struct problem problem = problem_make(spec);
        for (size_t s = 0; s < SLEY_COUNT(specials); s++) {
            matrix_set(&problem.w, spec.k - random_size(spec.k), spec.n - random_size(spec.n),
                       specials[s]);
            if (spec.rows > 3)
                matrix_set(&problem.x, spec.rows - random_size(spec.rows),
                           spec.k - random_size(spec.k), specials[s]);
        }
        check_and_free(problem);
    }
}

static void test_columns_may_be_cut_anywhere(void **state)
{
    (void)state;
    for (int i = 0; i < 6 * FORMS; i++) {
        int64_t rows = random_size(30);
        struct problem problem = problem_make(spec_of(
            i, rows, random_between(&seed, 30, 30 + 400 / rows), random_between(&seed, 129, 330)));
        float *whole = problem_run(&problem, family, 0, rows, UNCUT);
        float *cut = problem_run(&problem, family, 0, rows, UNIT * random_between(&seed, 1, 2));
        problem_check_same(&problem, family, cut, whole, rows * problem.spec.n);
        free(cut);
        free(whole);
        problem_free(&problem);
    }
}

static void test_a_packed_row_ignores_its_batch(void **state)
{
    (void)state;
    const int64_t batches[] = {1, 2, 3, 4, 5, 6, 7, 19};
    for (int form = FORMS - 3; form < FORMS; form++) {
        struct problem problem = problem_make(spec_of(form, 130, 771, 20));
        const int64_t n = problem.spec.n;
        float *all = problem_run(&problem, family, 0, problem.spec.rows, UNCUT);
        for (size_t i = 0; i < SLEY_COUNT(batches); i++) {
            int64_t first = random_between(&seed, 0, problem.spec.rows - batches[i]);
            float *some = problem_run(&problem, family, first, batches[i], UNCUT);
            problem_check_same(&problem, family, some, all + first * n, batches[i] * n);
            free(some);
        }
        free(all);
        problem_free(&problem);
    }
}

/* Times one, a weight comes out exactly; but VDPBF16PS and BFDOT take a subnormal as zero. */
static void test_every_16_bit_weight(void **state)
{
    (void)state;
    for (int form = FORMS - 3; form < FORMS - 1; form++) {
        struct spec spec = {dtypes[form % 3], .rows = 1, .k = 1, .n = UINT16_MAX + 1,
                            .packed = true};
        const bool flushes = spec.dtype == SLEY_BF16 && strstr(family->name, "bf16");
        struct problem problem = problem_make(spec);
        matrix_set(&problem.x, 0, 0, 1);
        for (int64_t j = 0; j < spec.n; j++) {
            uint16_t bits = (uint16_t)j;
            matrix_set(&problem.w, 0, j, load_real(&bits, spec.dtype, 0));
            if (flushes && (bits & 0x7f80) == 0)
                problem.w.values[j] = 0;
        }
        check_and_free(problem);
    }
}

/* An argument names the only family to test. */
int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_random_shapes_and_strides),
        cmocka_unit_test(test_every_number_of_rows),
        cmocka_unit_test(test_every_short_k_from_zero),
        cmocka_unit_test(test_several_blocks),
        cmocka_unit_test(test_infinities_and_nans),
        cmocka_unit_test(test_columns_may_be_cut_anywhere),
        cmocka_unit_test(test_a_packed_row_ignores_its_batch),
        cmocka_unit_test(test_every_16_bit_weight),
    };
    int failures = 0;
    for (int i = FIRST_FAMILY; (family = sley_family_at(i)); i++) {
        print_message("Family %s%s\n", family->name, family->runnable() ? "" : ": not on this CPU");
        if (family->runnable() && (argc < 2 || strcmp(argv[1], family->name) == 0))
            failures += cmocka_run_group_tests_name(family->name, tests, NULL, NULL);
    }
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
