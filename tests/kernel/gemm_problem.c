#include "kernel/gemm_problem.h"

#include "base/util.h"
#include "kernel/lossless.h"
#include "kernel/quantise.h"
#include "support/values.h"

#include <inttypes.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#define NAN_BYTE 0xff /* in every floating type */

static size_t page_bytes(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

static void *poisoned_alloc(size_t bytes)
{
    return memset(guarded_alloc(bytes), NAN_BYTE, bytes);
}

static void choose_strides(struct matrix *m, enum layout layout, uint64_t *seed)
{
    int64_t *outer = layout == BY_COLUMNS ? &m->col_stride : &m->row_stride;
    int64_t *inner = layout == BY_COLUMNS ? &m->row_stride : &m->col_stride;
    int64_t length = layout == BY_COLUMNS ? m->rows : m->cols;
    if (layout == STRIDED && random_bits(seed) % 2) {
        outer = &m->col_stride;
        inner = &m->row_stride;
        length = m->rows;
    }
    *inner = layout == STRIDED ? random_between(seed, 1, 3) : 1;
    const int64_t dense = length * *inner;
    const int64_t pitches[] = {dense, dense, dense + random_between(seed, 1, 40),
                               sley_round_up(dense, 2048)};
    *outer = pitches[random_bits(seed) % (m->rows * m->cols > 50000 ? 3 : 4)];
    if (layout == STRIDED) {
        const int64_t signs[] = {1, 1, 1, -1, -1, -1, 0};
        *outer *= signs[random_bits(seed) % SLEY_COUNT(signs)];
        *inner *= signs[random_bits(seed) % SLEY_COUNT(signs)];
    }
}

/* Map the matrix between guard pages: against the first, against the last, or at an odd address. */
static void place(struct matrix *m, uint64_t *seed)
{
    const int64_t size = (int64_t)sley_dtype_size(m->dtype);
    const int64_t down = (m->rows - 1) * m->row_stride * size;
    const int64_t across = (m->cols - 1) * m->col_stride * size;
    const int64_t extent = llabs(down) + llabs(across) + size;
    const int64_t page = (int64_t)page_bytes();
    const int64_t room = sley_round_up(extent + SLEY_LINE, page);
    m->bytes = (size_t)(page + room);
    m->pages = poisoned_alloc(m->bytes);
    assert_int_equal(mprotect(m->pages, page_bytes(), PROT_NONE), 0);
    const int64_t starts[] = {0, room - extent, room - extent, random_between(seed, 0, 31) * 2 + 1};
    m->data = m->pages + page + starts[random_bits(seed) % SLEY_COUNT(starts)] - sley_min(down, 0) -
              sley_min(across, 0);
}

static int64_t index_of(const struct matrix *m, int64_t row, int64_t col)
{
    return row * m->row_stride + col * m->col_stride;
}

void matrix_set(struct matrix *m, int64_t row, int64_t col, double value)
{
    store_real(m->data, m->dtype, index_of(m, row, col), value);
    m->values[row * m->cols + col] = load_real(m->data, m->dtype, index_of(m, row, col));
}

static struct matrix matrix_make(sley_dtype dtype, int64_t rows, int64_t cols, enum layout layout,
                                 uint64_t *seed)
{
    struct matrix m = {.dtype = dtype, .rows = rows, .cols = cols};
    if (rows * cols == 0)
        return m;
    choose_strides(&m, layout, seed);
    place(&m, seed);
    m.values = malloc(rows * cols * sizeof(double));
    for (int64_t i = 0; i < rows; i++) {
        for (int64_t j = 0; j < cols; j++) {
            /* A stride of 0 repeats the first row or column. */
            int64_t row = m.row_stride ? i : 0;
            int64_t col = m.col_stride ? j : 0;
            matrix_set(&m, i, j,
                       row == i && col == j ? random_real(seed) : m.values[row * cols + col]);
        }
    }
    return m;
}

struct problem problem_make(struct spec spec)
{
    struct problem problem = {.spec = spec};
    problem.x = matrix_make(spec.dtype, spec.rows, spec.k, spec.x_layout, &spec.seed);
    problem.w = matrix_make(spec.dtype, spec.k, spec.n, spec.w_layout, &spec.seed);
    if (spec.bias_dtype != SLEY_DTYPE_NONE)
        problem.bias = matrix_make(spec.bias_dtype, 1, spec.n, STRIDED, &spec.seed);
    return problem;
}

void problem_free(struct problem *problem)
{
    struct matrix *all[] = {&problem->x, &problem->w, &problem->bias};
    for (size_t i = 0; i < SLEY_COUNT(all); i++) {
        if (all[i]->pages)
            guarded_free(all[i]->pages, all[i]->bytes);
        free(all[i]->values);
    }
}

/* Run a tile in memory of exactly the size that it is promised, and copy its rows to `result`. */
static void run_tile(const struct sley_family *family, struct sley_gemm_tile tile, float *result)
{
    static void *scratch;
    const size_t scratch_bytes = sley_round_up(sley_gemm_scratch_bytes(), page_bytes());
    if (!scratch)
        scratch = guarded_alloc(scratch_bytes);
    if (tile.col == 0)
        memset(scratch, NAN_BYTE, scratch_bytes);

    const int64_t room = sley_round_up(tile.cols, SLEY_GEMM_COLUMN_UNIT);
    tile.out_stride = room + tile.rows % 2 * 16;
    const size_t bytes = ((tile.rows - 1) * tile.out_stride + room) * sizeof(float);
    tile.out = poisoned_alloc(bytes);
    sley_gemm_run(family, &tile, scratch);
    for (int64_t i = 0; i < tile.rows; i++) {
        const float *row = tile.out + i * tile.out_stride;
        memcpy(result + i * tile.weights->n + tile.col, row, tile.cols * sizeof(float));
        for (int64_t j = room; j < tile.out_stride && i + 1 < tile.rows; j++)
            assert_true(isnan(row[j]));
    }
    guarded_free(tile.out, bytes);
}

struct sley_gemm_weights problem_weights(const struct problem *problem,
                                         const struct sley_family *family, size_t *bytes)
{
    const struct spec *spec = &problem->spec;
    const struct sley_gemm_weights source = {.data = problem->w.data,
                                             .dtype = spec->dtype,
                                             .k = spec->k,
                                             .n = spec->n,
                                             .stride_k = problem->w.row_stride,
                                             .stride_n = problem->w.col_stride};
    *bytes = 0;
    if (!spec->packed)
        return source;
    struct sley_gemm_weights weights = source;
    weights.packed = true;
    weights.format = spec->format;
    weights.block = spec->block ? sley_stored_block(spec->block) : 0;
    *bytes = sley_gemm_packed_bytes(&weights);
    if (spec->format == SLEY_WEIGHTS_LOSSLESS) {
        const size_t room = 2 * *bytes + 4096; /* for any number of escapes */
        void *trial = poisoned_alloc(room);
        *bytes = sley_lossless_pack(family->gemm, trial, room, &source);
        guarded_free(trial, room);
    }
    void *packed = poisoned_alloc(*bytes);
    weights.data = packed;
    if (spec->format == SLEY_WEIGHTS_LOSSLESS)
        assert_int_equal(sley_lossless_pack(family->gemm, packed, *bytes, &source), *bytes);
    else if (sley_is_quantised(&weights))
        assert_int_equal(
            sley_quantise(family->gemm, &weights,
                          &(struct sley_quantise_source){.values = source, .block = spec->block},
                          "w"),
            SLEY_OK);
    else
        sley_gemm_pack(family, packed, &source);
    return weights;
}

float *problem_run(const struct problem *problem, const struct sley_family *family, int64_t first,
                   int64_t rows, int64_t tile_cols)
{
    const struct spec *spec = &problem->spec;
    size_t packed_bytes = 0;
    const struct sley_gemm_weights weights = problem_weights(problem, family, &packed_bytes);
    const void *x[SLEY_GEMM_MAX_ROWS] = {0};
    for (int64_t i = 0; i < rows && spec->k > 0; i++)
        x[i] = problem->x.data +
               index_of(&problem->x, first + i, 0) * (int64_t)sley_dtype_size(spec->dtype);
    struct sley_gemm_tile tile = {
        .weights = &weights,
        .rows = rows,
        .x = x,
        .x_stride = problem->x.col_stride,
        .bias = problem->bias.data,
        .bias_dtype = spec->bias_dtype,
        .bias_stride = problem->bias.col_stride,
    };
    float *result = malloc(rows * spec->n * sizeof(float));
    for (tile.col = 0; tile.col < spec->n; tile.col += tile_cols) {
        tile.cols = sley_min(tile_cols, spec->n - tile.col);
        run_tile(family, tile, result);
    }
    if (spec->packed)
        guarded_free((void *)weights.data, packed_bytes);
    return result;
}

static void report(const struct problem *problem, const struct sley_family *family, int64_t index,
                   double got, double want)
{
    const struct spec *s = &problem->spec;
    fail_msg("%s %s, %" PRId64 " x %" PRId64 " x %" PRId64
             ", layouts %d and %d, packed %d as %d, seed %" PRIu64 ": row %" PRId64
             ", column %" PRId64 " is %.9g, not %.9g",
             family->name, sley_dtype_name(s->dtype), s->rows, s->k, s->n, s->w_layout, s->x_layout,
             s->packed, s->format, s->seed, index / s->n, index % s->n, got, want);
}

void problem_check(const struct problem *problem, const struct sley_family *family,
                   const float *result)
{
    const int64_t depth = problem->spec.k;
    const int64_t n = problem->spec.n;
    for (int64_t index = 0; index < problem->spec.rows * n; index++) {
        const int64_t row = index / n;
        const int64_t col = index % n;
        double want = problem->bias.data ? problem->bias.values[col] : 0;
        double magnitude = fabs(want);
        for (int64_t k = 0; k < depth; k++) {
            double product = problem->x.values[row * depth + k] * problem->w.values[k * n + col];
            want += product;
            magnitude += fabs(product);
        }
        /* Roundings add up like a random walk. The worst-case bound would hide a lost product. */
        double tolerance = 3 * sqrt((double)depth) * unit_roundoff(SLEY_F32) * magnitude;
        double got = result[index];
        bool right = isnan(want)   ? isnan(got)
                     : isinf(want) ? got == want
                                   : fabs(got - want) <= tolerance;
        if (!right)
            report(problem, family, index, got, want);
    }
}

void problem_check_same(const struct problem *problem, const struct sley_family *family,
                        const float *a, const float *b, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        if (isnan(a[i]) ? !isnan(b[i]) : a[i] != b[i] || signbit(a[i]) != signbit(b[i]))
            report(problem, family, i, a[i], b[i]);
}
