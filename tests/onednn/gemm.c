/* Tiles through oneDNN, against fp64. With no argument it is forced, for every type. Given bf16 or
 * fp16, the choice is left to Sley, and oneDNN pretends to have AMX for that type. */
#include "base/util.h"
#include "kernel/gemm_problem.h"
#include "onednn/spy.h"
#include "support/ranks.h"
#include "support/values.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define UNIT SLEY_GEMM_COLUMN_UNIT
#define UNCUT (INT64_C(1) << 30)

/* The least that goes to AMX. */
#define AMX_ROWS 16
#define AMX_DEPTH 128

static const struct sley_family *family;
static uint64_t seed = 1;

/* Of a type that oneDNN takes, and grown if need be to a size that it is given. */
static struct spec draw(int64_t rows, int64_t k, int64_t n)
{
    static const sley_dtype dtypes[] = {SLEY_BF16, SLEY_F16, SLEY_F32};
    static unsigned turn;
    turn++;
    struct spec spec = {.dtype = spy.amx ? spy.amx : dtypes[turn % 3],
                        .rows = spy.amx ? sley_max(rows, AMX_ROWS) : rows,
                        .k = spy.amx && k < AMX_DEPTH ? k + AMX_DEPTH : k,
                        .n = n,
                        .packed = turn % 2};
    const sley_dtype biases[] = {SLEY_DTYPE_NONE, SLEY_F32, spec.dtype};
    spec.w_layout = random_bits(&seed) % LAYOUT_COUNT;
    spec.x_layout = random_bits(&seed) % LAYOUT_COUNT;
    spec.bias_dtype = biases[random_bits(&seed) % SLEY_COUNT(biases)];
    spec.seed = random_bits(&seed);
    return spec;
}

/* Check and free it, and return the number of oneDNN's matmuls that it took. */
static long count_calls(struct problem problem)
{
    const long before = spy.executions;
    float *result = problem_run(&problem, family, 0, problem.spec.rows, UNCUT);
    problem_check(&problem, family, result);
    free(result);
    problem_free(&problem);
    return spy.executions - before;
}

static void check(struct problem problem)
{
    assert_true(count_calls(problem) >= sley_div_up(problem.spec.n, UNIT));
}

static void test_random_shapes_and_strides(void **state)
{
    (void)state;
    for (int i = 0; i < (spy.amx ? 40 : 200); i++) {
        int64_t rows = random_between(&seed, 1, i % 5 ? 40 : SLEY_GEMM_MAX_ROWS);
        int64_t k = random_between(&seed, 1, i % 5 ? 300 : 70);
        check(problem_make(draw(rows, k, random_between(&seed, 1, 150))));
    }
}

/* A block takes 528 elements of fp32, or 1056 of a 16-bit type. */
static void test_the_ends_of_blocks(void **state)
{
    (void)state;
    const int64_t depths[] = {527, 528, 529, 1055, 1056, 1057, 2145};
    for (size_t i = 0; i < 6 * SLEY_COUNT(depths); i += spy.amx ? 3 : 1)
        check(problem_make(draw(3, depths[i / 6], UNIT + 1)));
    for (int i = 0; i < 6; i += spy.amx ? 3 : 1)
        check(problem_make(draw(SLEY_GEMM_MAX_ROWS, 1060, 3)));
}

/* Padding is zero in both operands, and the last tile's NaNs are still in the scratch. */
static void test_infinities_and_nans_stay_in_their_place(void **state)
{
    (void)state;
    for (int i = 0; i < 24; i++) {
        struct spec spec = draw(random_between(&seed, 4, 40), random_between(&seed, 1, 70), 70);
        spec.w_layout = spec.x_layout = i % 4 < 2 ? BY_ROWS : BY_COLUMNS;
        struct problem problem = problem_make(spec);
        matrix_set(&problem.w, spec.k - 1, random_between(&seed, 0, spec.n - 1), INFINITY);
        matrix_set(&problem.w, 0, spec.n - 1, NAN);
        matrix_set(&problem.x, spec.rows - 1, spec.k - 1, -INFINITY);
        matrix_set(&problem.x, 1, 0, NAN);
        check(problem);
    }
}

static void test_the_bits_depend_on_neither_the_cut_nor_the_run(void **state)
{
    (void)state;
    for (int i = 0; i < 6; i++) {
        struct problem problem =
            problem_make(draw(random_between(&seed, 1, 40), random_between(&seed, 30, 1200), 200));
        const int64_t rows = problem.spec.rows;
        float *first = problem_run(&problem, family, 0, rows, UNCUT);
        for (int64_t cut = UNIT; cut <= 4 * UNIT; cut *= 2) {
            float *again = problem_run(&problem, family, 0, rows, cut);
            problem_check_same(&problem, family, again, first, rows * problem.spec.n);
            free(again);
        }
        free(first);
        problem_free(&problem);
    }
}

static void test_changing_rows_take_few_primitives(void **state)
{
    (void)state;
    struct problem problem = problem_make(draw(SLEY_GEMM_MAX_ROWS, 40, 5));
    const long before = spy.primitives;
    for (int64_t rows = 1; rows <= SLEY_GEMM_MAX_ROWS; rows++)
        free(problem_run(&problem, family, 0, rows, UNCUT));
    assert_in_range(spy.primitives - before, 0, 16);
    problem_free(&problem);
}

static void test_a_failure_leaves_the_tile_to_sley(void **state)
{
    (void)state;
    for (long call = 1; call <= 4; call++) {
        spy.failing_call = spy.executions + call;
        assert_int_equal(count_calls(problem_make(draw(20, 1100, 100))), call);
    }
    /* A shape that no other test has. */
    const struct spec spec = draw(200, 400, 2);
    spy.cannot_create = true;
    assert_int_equal(count_calls(problem_make(spec)), 0);
    spy.cannot_create = false;
    check(problem_make(spec));
}

static void test_what_is_left_to_sley(void **state)
{
    (void)state;
    struct spec spec = draw(AMX_ROWS, AMX_DEPTH, UNIT), few = spec, shallow = spec, other = spec;
    few.rows--;
    shallow.k = spy.amx ? AMX_DEPTH - 1 : 0;
    other.dtype = spy.amx == SLEY_BF16 ? SLEY_F16 : SLEY_F32;
    other.bias_dtype = SLEY_F32;
    assert_int_equal(count_calls(problem_make(spec)), 1);
    assert_int_equal(count_calls(problem_make(shallow)), 0);
    assert_int_equal(count_calls(problem_make(few)), !spy.amx);
    assert_int_equal(count_calls(problem_make(other)), !spy.amx);
    assert_true(sley_gemm_prefers_plain(spec.dtype));
    assert_int_equal(sley_gemm_prefers_plain(other.dtype), !spy.amx);
}

static void test_other_formats_are_left_to_sley(void **state)
{
    (void)state;
    struct spec spec = draw(AMX_ROWS, AMX_DEPTH, UNIT);
    spec.dtype = SLEY_BF16;
    spec.bias_dtype = SLEY_F32;
    spec.packed = true;
    spec.format = SLEY_WEIGHTS_LOSSLESS;
    assert_int_equal(count_calls(problem_make(spec)), 0);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_random_shapes_and_strides),
        cmocka_unit_test(test_the_ends_of_blocks),
        cmocka_unit_test(test_infinities_and_nans_stay_in_their_place),
        cmocka_unit_test(test_the_bits_depend_on_neither_the_cut_nor_the_run),
        cmocka_unit_test(test_changing_rows_take_few_primitives),
        cmocka_unit_test(test_a_failure_leaves_the_tile_to_sley),
        cmocka_unit_test(test_what_is_left_to_sley),
        cmocka_unit_test(test_other_formats_are_left_to_sley),
    };
    if (argc > 1) {
        spy.amx = strcmp(argv[1], "bf16") == 0 ? SLEY_BF16 : SLEY_F16;
        setenv("SLEY_ONEDNN", "auto", 1);
        setenv("OMP_NUM_THREADS", "1", 1);
        unsetenv("SLEY_KERNEL");
    }
    bool used = false;
    const char *text = NULL;
    CHECK_OK(sley_family_get(&family));
    CHECK_OK(sley_onednn_info(&used, &text));
    print_message("oneDNN: %s\n", text);
    CHECK(used && (!spy.amx || strstr(text, " on AMX")));
    return cmocka_run_group_tests(tests, NULL, NULL);
}
