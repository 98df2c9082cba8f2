/* Packed weights through the public API: what each format stands for, that every operator takes
 * it, and what is refused. tests/kernel/formats.c has the kernels' edges. */
#include "support/ranks.h"
#include "support/values.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    RANKS = 3,
    M = 9,
    K = 200,
    N = 70,
    BLOCK = 64,
    BLOCKS = 4
};

static sley_tensor random_matrix(uint64_t *seed, sley_dtype dtype, int64_t rows, int64_t cols)
{
    void *data = malloc(rows * cols * sley_dtype_size(dtype));
    for (int64_t i = 0; i < rows * cols; i++)
        store_real(data, dtype, i, random_real(seed) / 4);
    return sley_matrix(data, dtype, rows, cols);
}

static double element(const sley_tensor *view, int64_t i, int64_t j)
{
    return load_real(view->data, view->dtype, i * view->stride[0] + j * view->stride[1]);
}

/* Integers as a checkpoint has them, [N,K], with a scale and an offset for each block. */
struct given {
    uint8_t bytes[N * K];
    sley_tensor weight, scale, offset;
    int64_t block;
};

static void draw_given(struct given *given, uint64_t *seed, sley_dtype dtype, int levels,
                       int64_t block)
{
    for (size_t i = 0; i < sizeof given->bytes; i++)
        given->bytes[i] =
            (uint8_t)(random_bits(seed) % levels - (dtype == SLEY_I8 ? levels / 2 : 0));
    given->block = block == SLEY_PER_CHANNEL ? K : block;
    const int64_t blocks = (K + given->block - 1) / given->block;
    given->weight = sley_transposed(sley_matrix(given->bytes, dtype, N, K));
    given->scale = sley_transposed(random_matrix(seed, SLEY_F16, N, blocks));
    given->offset = random_matrix(seed, SLEY_F32, blocks, N);
}

static double given_value(const struct given *given, bool offsets, int64_t k, int64_t j)
{
    const uint8_t byte = given->bytes[j * K + k];
    return (given->weight.dtype == SLEY_I8 ? (int8_t)byte : byte) *
               element(&given->scale, k / given->block, j) +
           (offsets ? element(&given->offset, k / given->block, j) : 0);
}

static void check_given(uint64_t *seed, unsigned choice)
{
    const bool int4 = choice & 1, offsets = choice & 2, joined = choice & 4, paired = choice & 8;
    const int64_t block = choice & 16 ? SLEY_PER_CHANNEL : BLOCK;
    struct given given[2];
    for (int i = 0; i < 2; i++)
        draw_given(&given[i], seed, choice & 32 ? SLEY_I8 : SLEY_U8, int4 ? 16 : 256, block);
    const sley_weights_options options = {sizeof options,
                                          int4 ? SLEY_WEIGHTS_INT4 : SLEY_WEIGHTS_INT8,
                                          .gated = joined && !paired,
                                          .up = paired ? &given[1].weight : NULL,
                                          .block = block,
                                          .scale = &given[0].scale,
                                          .offset = offsets ? &given[0].offset : NULL,
                                          .up_scale = paired ? &given[1].scale : NULL,
                                          .up_offset = paired && offsets ? &given[1].offset : NULL};
    sley_weights *packed = NULL;
    CHECK_OK(sley_weights_pack(&packed, &given[0].weight, 1, &options));
    assert_int_equal(sley_weights_format_of(packed), options.format);
    sley_tensor values = random_matrix(seed, SLEY_F32, K, paired ? 2 * N : N);
    CHECK_OK(sley_weights_unpack(packed, &values, 0));
    for (int64_t k = 0; k < K; k++)
        for (int64_t j = 0; j < values.shape[1]; j++)
            assert_true(fabs(element(&values, k, j) - given_value(&given[j / N], offsets, k,
                                                                  j % N)) <= (offsets ? 8e-6 : 0));
    sley_weights_destroy(packed);
    free(values.data);
    for (int i = 0; i < 2; i++) {
        free(given[i].scale.data);
        free(given[i].offset.data);
    }
}

static void given_integers_keep_their_values(void **state)
{
    (void)state;
    uint64_t seed = 1;
    for (unsigned choice = 0; choice < 64; choice++)
        check_given(&seed, choice);
}

static void exact_formats_give_their_values_back(void **state)
{
    (void)state;
    const sley_dtype dtypes[] = {SLEY_F32, SLEY_F16, SLEY_BF16, SLEY_BF16};
    uint64_t seed = 2;
    size_t bytes[4];
    for (int i = 0; i < 4; i++) {
        sley_tensor weight[] = {random_matrix(&seed, dtypes[i], 0, N),
                                random_matrix(&seed, dtypes[i], K + 1, N)};
        sley_tensor values = sley_transposed(random_matrix(&seed, SLEY_F32, N, K + 1));
        const sley_weights_options options = {
            sizeof options, .format = i < 3 ? SLEY_WEIGHTS_PLAIN : SLEY_WEIGHTS_LOSSLESS};
        sley_weights *packed = NULL;
        CHECK_OK(sley_weights_pack(&packed, weight, 2, &options));
        assert_int_equal(sley_weights_format_of(packed), options.format);
        CHECK_OK(sley_weights_unpack(packed, &values, 1));
        for (int64_t at = 0; at < (K + 1) * N; at++)
            assert_true(element(&values, at / N, at % N) == element(&weight[1], at / N, at % N));
        bytes[i] = sley_weights_bytes(packed);
        sley_weights_destroy(packed);
        free(values.data);
        free(weight[0].data);
        free(weight[1].data);
    }
    assert_true(bytes[3] < bytes[2] / 16 * 13);
}

static void weights_that_would_grow_stay_plain(void **state)
{
    (void)state;
    uint64_t seed = 3;
    static uint16_t noise[K * N];
    for (int i = 0; i < K * N; i++)
        noise[i] = (uint16_t)random_bits(&seed);
    const sley_tensor weight = sley_matrix(noise, SLEY_BF16, K, N);
    const sley_weights_options options = {sizeof options, .format = SLEY_WEIGHTS_LOSSLESS};
    sley_weights *packed = NULL;
    CHECK_OK(sley_weights_pack(&packed, &weight, 1, &options));
    assert_int_equal(sley_weights_format_of(packed), SLEY_WEIGHTS_PLAIN);
    static uint32_t values[K * N];
    const sley_tensor dst = sley_matrix(values, SLEY_F32, K, N);
    CHECK_OK(sley_weights_unpack(packed, &dst, 0));
    for (int i = 0; i < K * N; i++)
        assert_int_equal(values[i], (uint32_t)noise[i] << 16);
    sley_weights_destroy(packed);
}

/* One operator of the family into `y`, which has room for any. Returns its number of floats. */
static int64_t run_operator(sley_comm *comm, int which, float *y, const sley_tensor *x,
                            const sley_tensor *weight, sley_weights_format format)
{
    const bool gated = which == 0;
    const sley_weights_options packing = {sizeof packing, format, .gated = gated};
    sley_weights *packed = NULL;
    CHECK_OK(sley_weights_pack(&packed, weight, 1, &packing));
    const sley_norm norm = {.size = sizeof norm};
    const sley_matmul_options options = {sizeof options, packed,
                                         .activation = gated ? SLEY_ACTIVATION_SWIGLU : 0,
                                         .norm = which == 2 ? &norm : NULL};
    const int64_t rows = which == 3 ? M / RANKS : which == 4 ? M * RANKS : M;
    const sley_tensor out = sley_matrix(y, SLEY_F32, rows, gated ? N / 2 : N);
    CHECK_OK((gated        ? sley_matmul
              : which == 3 ? sley_matmul_reduce_scatter
              : which == 4 ? sley_allgather_matmul
                           : sley_matmul_allreduce)(comm, &out, x, NULL, &options, NULL));
    sley_weights_destroy(packed);
    return rows * out.shape[1];
}

/* The other suites compare plain weights with fp64. Rounding uniform values to 2^b steps leaves an
 * error of about 2^-b. */
static void compare_formats(sley_comm *comm, void *arg)
{
    (void)arg;
    const double least[] = {0, 1e-3, 2e-2}, most[] = {0, 1e-2, 0.15};
    uint64_t seed = sley_comm_rank(comm);
    const sley_tensor x = random_matrix(&seed, SLEY_BF16, M, K);
    const sley_tensor weight = random_matrix(&seed, SLEY_BF16, K, N);
    for (int which = 0; which < 5; which++) {
        float plain[RANKS * M * N] = {0}, y[RANKS * M * N] = {0};
        const int64_t count = run_operator(comm, which, plain, &x, &weight, SLEY_WEIGHTS_PLAIN);
        for (int f = 0; f < 3; f++) {
            run_operator(comm, which, y, &x, &weight, SLEY_WEIGHTS_LOSSLESS + f);
            double error = 0, size = 0;
            for (int64_t i = 0; i < count; i++) {
                error += pow((double)y[i] - plain[i], 2);
                size += pow(plain[i], 2);
            }
            CHECK(sqrt(error / size) >= least[f] && sqrt(error / size) <= most[f]);
        }
    }
    free(x.data);
    free(weight.data);
}

static void every_operator_takes_every_format(void **state)
{
    (void)state;
    const sley_comm_options options = {sizeof options, .threads = 2};
    run_threads(RANKS, &options, compare_formats, NULL);
}

#define REFUSED(view, text, ...)                                                                   \
    CHECK_FAILS(                                                                                   \
        sley_weights_pack(&packed, view, 1,                                                        \
                          &(sley_weights_options){sizeof(sley_weights_options), __VA_ARGS__}),     \
        SLEY_EINVAL, text)

static void bad_requests_are_named(void **state)
{
    (void)state;
    static float floats[K * N], scales[BLOCKS * N];
    static int8_t integers[K * N];
    const sley_tensor w = sley_matrix(floats, SLEY_F32, K, N),
                      q = sley_matrix(integers, SLEY_I8, K, N);
    const sley_tensor s = sley_matrix(scales, SLEY_F32, BLOCKS, N),
                      row = sley_vector(scales, SLEY_F32, N);
    sley_weights *packed = NULL;
    REFUSED(&w, "format is 5", .format = 5);
    REFUSED(&w, "only bf16", .format = SLEY_WEIGHTS_LOSSLESS);
    REFUSED(&w, "block is set", .block = BLOCK);
    REFUSED(&w, "block is 48", SLEY_WEIGHTS_INT4, .block = 48);
    REFUSED(&w, "block is -32", SLEY_WEIGHTS_INT4, .block = -32);
    REFUSED(&w, "dtype is 5", SLEY_WEIGHTS_INT4, .dtype = SLEY_I8);
    REFUSED(&w, "offset is set, but scale", SLEY_WEIGHTS_INT4, .offset = &s);
    REFUSED(&w, "both gated and up", .gated = 1, .up = &w);
    REFUSED(&w, "since scale is set", SLEY_WEIGHTS_INT8, .scale = &row);
    REFUSED(&q, "weight[0] is int8", .format = SLEY_WEIGHTS_INT8);
    REFUSED(&q, "must be [2,70], not [4,70]: K is 200, and a block has 128 rows", SLEY_WEIGHTS_INT4,
            .scale = &s);
    REFUSED(&q, "offset[0] must be [1,70]", SLEY_WEIGHTS_INT8, .scale = &row, .offset = &s);
    REFUSED(&q, "scale[0] is int8", SLEY_WEIGHTS_INT8, .scale = &q);
    REFUSED(&q, "up_scale must be set", SLEY_WEIGHTS_INT8, .up = &q, .scale = &row);
    integers[130 * N + 66] = 8;
    REFUSED(&q, "has 8 at [130,66]; int4 in int8 is from -8 to 7", SLEY_WEIGHTS_INT4,
            .block = BLOCK, .scale = &s);
    scales[N + 3] = INFINITY;
    REFUSED(&q, "not finite in column 3, rows 64 to 127", SLEY_WEIGHTS_INT8, .block = BLOCK,
            .scale = &s);
    floats[199 * N + 69] = NAN;
    REFUSED(&w, "second half of weight[0] has an infinity, a NaN", SLEY_WEIGHTS_INT4, .gated = 1);
    assert_null(packed);

    CHECK_OK(sley_weights_pack(&packed, &w, 1, NULL));
    CHECK_FAILS(sley_weights_unpack(packed, &w, 1), SLEY_EINVAL, "group is 1");
    CHECK_FAILS(sley_weights_unpack(packed, &s, 0), SLEY_EINVAL, "[200,70] of fp32");
    CHECK_FAILS(sley_weights_unpack(packed, NULL, 0), SLEY_EINVAL, "dst");
    sley_weights_destroy(packed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(given_integers_keep_their_values),
        cmocka_unit_test(exact_formats_give_their_values_back),
        cmocka_unit_test(weights_that_would_grow_stay_plain),
        cmocka_unit_test(every_operator_takes_every_format),
        cmocka_unit_test(bad_requests_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
