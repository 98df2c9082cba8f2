#include "layer.h"

#include "support/values.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum role {
    X,
    WEIGHT,
    BIAS,
    DEPTH
};

bool chance(uint64_t *random, int one_in)
{
    return random_between(random, 1, one_in) == 1;
}

void shape_draw(struct shape *shape, uint64_t seed)
{
    static const sley_dtype types[] = {SLEY_BF16, SLEY_F16, SLEY_F32};
    uint64_t random = seed;
    bool large = chance(&random, 8);
    *shape = (struct shape){.seed = seed, .k_high = large ? 4 : chance(&random, 8) ? 600 : 40};
    shape->groups = (int)random_between(&random, 1, large || shape->k_high > 40 ? 3 : 9);
    shape->one_x = chance(&random, 2);
    shape->one_y = chance(&random, 2);
    shape->exact = chance(&random, 2);
    shape->dtype = types[random_between(&random, 0, 2)];
    shape->y_dtype = chance(&random, 3) ? SLEY_F32 : shape->dtype;
    for (int g = 0; g < shape->groups; g++) {
        shape->m[g] = chance(&random, 6) ? 0 : random_between(&random, 1, large ? 450 : 24);
        shape->n[g] = chance(&random, 20) ? 0 : random_between(&random, 1, large ? 900 : 140);
        if (chance(&random, 4))
            shape->n[g] = (shape->n[g] + 63) / 64 * 64;
        if (shape->one_y)
            shape->n[g] = shape->n[0];
    }
}

void shape_uniform(struct shape *shape, int groups, int64_t m, int64_t k, int64_t n)
{
    *shape = (struct shape){.seed = (uint64_t)(groups + m),
                            .groups = groups,
                            .k_low = k,
                            .k_high = k,
                            .dtype = SLEY_BF16,
                            .y_dtype = SLEY_BF16};
    for (int g = 0; g < groups; g++) {
        shape->m[g] = m;
        shape->n[g] = n;
    }
}

static uint64_t seed_of(const struct shape *shape, int rank, int group, enum role role)
{
    uint64_t random = shape->seed;
    return random_bits(&random) + (((uint64_t)rank * SLEY_MAX_GROUPS + group) * 4 + role) * 7919;
}

static int64_t depth_of(const struct shape *shape, int rank, int group)
{
    uint64_t random = seed_of(shape, rank, shape->one_x ? 0 : group, DEPTH);
    return random_between(&random, shape->k_low, shape->k_high);
}

static bool has_bias(const struct shape *shape, int rank, int group)
{
    return (shape->seed + rank + group) % 3 != 0;
}

/* Any rank's values, row-major. They have 8 significant bits at most, so every type holds them. */
static double *values_of(const struct shape *shape, int rank, int group, enum role role,
                         int64_t count)
{
    uint64_t random = seed_of(shape, rank, group, role);
    double *values = calloc(count + 1, sizeof *values);
    CHECK(values);
    for (int64_t i = 0; i < count; i++) {
        uint64_t bits = random_bits(&random);
        values[i] = shape->exact ? ((double)(bits % 65) - 32) / 16
                                 : ((double)(bits % 511) - 255) / (double)(256 << (bits >> 61));
    }
    return values;
}

sley_tensor lay_out(struct buffer *buffer, uint64_t *random, sley_dtype dtype, int64_t rows,
                    int64_t cols, bool batched)
{
    sley_tensor view = {.dtype = dtype, .ndim = batched ? (int)random_between(random, 2, 6) : 2};
    for (int d = 0; d < view.ndim - 2; d++) {
        view.shape[d] = rows % 3 == 0 ? 3 : rows % 2 == 0 ? 2 : 1;
        rows /= view.shape[d];
    }
    view.shape[view.ndim - 2] = rows;
    view.shape[view.ndim - 1] = cols;

    bool odd = chance(random, 3);
    bool transposed = chance(random, 3);
    int64_t size = (int64_t)sley_dtype_size(dtype);
    int64_t extent = odd ? random_between(random, 1, 2) : 1;
    int64_t start = 0;
    for (int i = 0; i < view.ndim; i++) {
        int d = view.ndim - 1 - (transposed && i < 2 ? 1 - i : i);
        view.stride[d] = extent;
        if (odd && view.shape[d] > 0 && chance(random, 4)) {
            view.stride[d] = -extent;
            start += (view.shape[d] - 1) * extent;
        }
        extent = extent * view.shape[d] + (odd ? random_between(random, 0, 3) : 0);
    }
    buffer->bytes = extent * size + (odd ? random_between(random, 0, 3) : 0);
    buffer->memory = memset(guarded_alloc(buffer->bytes), UNWRITTEN, buffer->bytes);
    view.data = (char *)buffer->memory + start * size;
    return view;
}

bool is_unwritten(const struct buffer *buffer)
{
    const unsigned char *memory = buffer->memory;
    return buffer->bytes == 0 ||
           (*memory == UNWRITTEN && memcmp(memory, memory + 1, buffer->bytes - 1) == 0);
}

int64_t row_offset(const sley_tensor *view, int64_t row)
{
    int64_t offset = 0;
    for (int d = view->ndim - 2; d >= 0; row /= view->shape[d--])
        offset += row % view->shape[d] * view->stride[d];
    return offset;
}

static struct buffer *next_buffer(struct layer *layer)
{
    return &layer->buffers[layer->buffer_count++];
}

/* Store `rows` rows of values from `first_row` on, and free them. */
static void fill(const sley_tensor *view, int64_t first_row, int64_t rows, double *values)
{
    int64_t cols = view->shape[view->ndim - 1];
    for (int64_t i = 0; i < rows; i++) {
        int64_t start = row_offset(view, first_row + i);
        for (int64_t j = 0; j < cols; j++)
            store_real(view->data, view->dtype, start + j * view->stride[view->ndim - 1],
                       values[i * cols + j]);
    }
    free(values);
}

static int64_t rows_before(const struct shape *shape, int group)
{
    int64_t rows = 0;
    for (int g = 0; g < group; g++)
        rows += shape->m[g];
    return rows;
}

static void add_inputs(struct layer *layer, uint64_t *random, int g)
{
    const struct shape *shape = layer->shape;
    int rank = sley_comm_rank(layer->comm);
    int64_t m = shape->m[g];
    int64_t n = shape->n[g];
    int64_t k = depth_of(shape, rank, g);
    if (!shape->one_x || g == 0)
        layer->x[g] = lay_out(next_buffer(layer), random, shape->dtype,
                              shape->one_x ? rows_before(shape, shape->groups) : m, k, true);
    fill(&layer->x[shape->one_x ? 0 : g], shape->one_x ? rows_before(shape, g) : 0, m,
         values_of(shape, rank, g, X, m * k));
    layer->weight[g] = lay_out(next_buffer(layer), random, shape->dtype, k, n, false);
    fill(&layer->weight[g], 0, k, values_of(shape, rank, g, WEIGHT, k * n));
    if (has_bias(shape, rank, g)) {
        sley_tensor row =
            lay_out(next_buffer(layer), random, g % 2 ? SLEY_F32 : shape->dtype, 1, n, false);
        fill(&row, 0, 1, values_of(shape, rank, g, BIAS, n));
        layer->bias[g] = sley_vector(row.data, row.dtype, n);
        layer->bias[g].stride[0] = row.stride[1];
    }
}

struct layer *layer_create(sley_comm *comm, const struct shape *shape)
{
    struct layer *layer = calloc(1, sizeof *layer);
    CHECK(layer);
    layer->shape = shape;
    layer->comm = comm;
    uint64_t random = seed_of(shape, sley_comm_rank(comm), SLEY_MAX_GROUPS - 1, DEPTH) + 1;
    int64_t y_count = shape->one_y ? 1 : shape->groups;
    for (int g = 0; g < y_count; g++) /* first, so that buffers[g] is that of y[g] */
        layer->y[g] = lay_out(next_buffer(layer), &random, shape->y_dtype,
                              shape->one_y ? rows_before(shape, shape->groups) : shape->m[g],
                              shape->n[g], true);
    for (int g = 0; g < shape->groups; g++)
        add_inputs(layer, &random, g);

    if (chance(&random, 2))
        CHECK_OK(sley_weights_pack(&layer->packed, layer->weight, shape->groups, NULL));
    sley_gmm_desc desc = {.size = sizeof desc,
                          .groups = shape->groups,
                          .weight = layer->packed ? NULL : layer->weight,
                          .packed = layer->packed,
                          .bias = layer->bias};
    CHECK_OK(sley_gmm_plan_create(&layer->plan, comm, &desc));
    layer->rows = sley_vector(shape->m, SLEY_I64, shape->groups);
    bool give_rows = (shape->one_x && shape->one_y) || chance(&random, 2);
    layer->args = (sley_gmm_args){.size = sizeof layer->args,
                                  .y = layer->y,
                                  .y_count = y_count,
                                  .x = layer->x,
                                  .x_count = shape->one_x ? 1 : shape->groups,
                                  .rows = give_rows ? &layer->rows : NULL};
    return layer;
}

void layer_destroy(struct layer *layer)
{
    sley_gmm_plan_destroy(layer->plan);
    sley_weights_destroy(layer->packed);
    for (int i = 0; i < layer->buffer_count; i++)
        guarded_free(layer->buffers[i].memory, layer->buffers[i].bytes);
    free(layer);
}

struct sum {
    double value, magnitude;
};

/* Add rank `r`'s terms to the rows of group `g` that this rank checks. */
static void add_terms(struct sum *sums, const struct layer *layer, int g, int r)
{
    const struct shape *shape = layer->shape;
    int64_t n = shape->n[g];
    int64_t k = depth_of(shape, r, g);
    double *x = values_of(shape, r, g, X, shape->m[g] * k);
    double *w = values_of(shape, r, g, WEIGHT, k * n);
    double *bias = values_of(shape, r, g, BIAS, n);
    int size = sley_comm_size(layer->comm);
    for (int64_t i = sley_comm_rank(layer->comm); i < shape->m[g]; i += size, sums += n) {
        for (int64_t p = 0; p < k + has_bias(shape, r, g); p++) {
            for (int64_t j = 0; j < n; j++) {
                double term = p < k ? x[i * k + p] * w[p * n + j] : bias[j];
                sums[j].value += term;
                sums[j].magnitude += fabs(term);
            }
        }
    }
    free(bias);
    free(w);
    free(x);
}

static void check_element(const struct layer *layer, double got, struct sum want)
{
    const struct shape *shape = layer->shape;
    double rounded[1];
    store_real(rounded, shape->y_dtype, 0, want.value);
    /* Each fp32 addition errs by a rounding at most, and one more gives y's type. */
    double additions = (double)(shape->k_high + 1 + sley_comm_size(layer->comm));
    double sum_error = additions * unit_roundoff(SLEY_F32) * want.magnitude;
    double bound = sum_error + unit_roundoff(shape->y_dtype) * (fabs(want.value) + sum_error);
    if (shape->exact ? got == load_real(rounded, shape->y_dtype, 0)
                     : fabs(got - want.value) <= bound + 0x1p-25)
        return;
    fprintf(stderr, "seed %ju: got %.9g, want %.9g\n", (uintmax_t)shape->seed, got, want.value);
    CHECK(!"y matches the reference");
}

static uint64_t check_group(const struct layer *layer, int g, uint64_t hash)
{
    const struct shape *shape = layer->shape;
    int size = sley_comm_size(layer->comm);
    int rank = sley_comm_rank(layer->comm);
    int64_t n = shape->n[g];
    struct sum *sums = calloc((shape->m[g] / size + 1) * n + 1, sizeof *sums);
    CHECK(sums);
    for (int r = 0; r < size && rank < shape->m[g]; r++)
        add_terms(sums, layer, g, r);

    const sley_tensor *y = &layer->y[shape->one_y ? 0 : g];
    int64_t bytes = (int64_t)sley_dtype_size(y->dtype);
    int64_t first_row = shape->one_y ? rows_before(shape, g) : 0;
    for (int64_t i = 0; i < shape->m[g]; i++) {
        char *element = (char *)y->data + row_offset(y, first_row + i) * bytes;
        bool checked_here = i % size == rank;
        for (int64_t j = 0; j < n; j++, element += y->stride[y->ndim - 1] * bytes) {
            if (checked_here)
                check_element(layer, load_real(element, y->dtype, 0), sums[i / size * n + j]);
            for (int64_t b = 0; b < bytes; b++) {
                hash = hash * 1099511628211U + (unsigned char)element[b];
                element[b] = (char)UNWRITTEN;
            }
        }
    }
    free(sums);
    return hash;
}

uint64_t layer_check(struct layer *layer)
{
    uint64_t hash = 1;
    for (int g = 0; g < layer->shape->groups; g++)
        hash = check_group(layer, g, hash);
    for (int g = 0; g < layer->args.y_count; g++)
        CHECK(is_unwritten(&layer->buffers[g]));
    return hash;
}

void layer_run_and_check(sley_comm *comm, const struct shape *shape)
{
    struct layer *layer = layer_create(comm, shape);
    CHECK_OK(sley_gmm_run(layer->plan, &layer->args, NULL));
    uint64_t hash = layer_check(layer);
    uint64_t greatest = 0;
    CHECK_OK(sley_allreduce(comm, &greatest, &hash, 1, SLEY_U64, SLEY_MAX, NULL));
    CHECK(hash == greatest);

    if (shape->seed % 4 == 0) {
        sley_stream *stream = NULL;
        CHECK_OK(sley_stream_create(&stream, NULL));
        CHECK_OK(sley_gmm_run(layer->plan, &layer->args, stream));
        sley_gmm_plan_destroy(layer->plan); /* a queued run outlives its plan */
        layer->plan = NULL;
        CHECK_OK(sley_stream_wait(stream, SLEY_TIMEOUT_DEFAULT));
        sley_stream_destroy(stream);
        CHECK(layer_check(layer) == hash);
    }
    layer_destroy(layer);
}
