#include "bench/gmm_trial.h"

#include "bench/rotation.h"
#include "bench/values.h"
#include "layer/random.h"
#include "layer/reference.h"

#include <math.h>
#include <string.h>

#define MIN_ROUNDS 5

struct plans {
    sley_gmm_plan *fused, *local;
};

/* The copies of the weights in one format, and the plans of each. */
struct copies {
    struct rotation packed;
    struct plans *plans;
    int64_t count, calls;
};

struct state {
    const struct gmm_trial *trial;
    sley_comm *comm;
    struct pool pool;
    sley_tensor x, y, partial, rows;
    sley_tensor weights; /* [groups, K, N] */
    sley_tensor *views;  /* scratch space for one of each group */
    struct copies own, plain;
};

int64_t gmm_trial_rows(const struct gmm_trial *trial)
{
    int64_t rows = 0;
    for (int g = 0; g < trial->groups; g++)
        rows += trial->rows[g];
    return rows;
}

static int64_t weight_elements(const struct gmm_trial *trial)
{
    return times(times(trial->k, trial->n), trial->groups);
}

static int64_t weight_bytes(const struct gmm_trial *trial)
{
    return times(weight_elements(trial), (int64_t)sley_dtype_size(trial->dtype));
}

/* Zeroes, if a checkpoint's values will follow. */
static void *make_weights(struct state *state, uint64_t *seed)
{
    const struct gmm_trial *trial = state->trial;
    if (trial->values.count > 0)
        return pool_alloc(&state->pool, weight_elements(trial), sley_dtype_size(trial->dtype));
    return random_values(&state->pool, seed, trial->dtype, weight_elements(trial),
                         1 / sqrtf((float)trial->k));
}

static sley_status make_operands(struct state *state)
{
    const struct gmm_trial *trial = state->trial;
    uint64_t seed = (uint64_t)sley_comm_rank(state->comm);
    int64_t m = gmm_trial_rows(trial);
    void *y = pool_alloc(&state->pool, times(m, trial->n), sley_dtype_size(trial->dtype));
    void *partial = y ? pool_alloc(&state->pool, times(m, trial->n), sizeof(float)) : NULL;
    void *x =
        partial ? random_values(&state->pool, &seed, trial->dtype, times(m, trial->k), 1) : NULL;
    void *weights = x ? make_weights(state, &seed) : NULL;
    state->views = weights ? pool_alloc(&state->pool, trial->groups, sizeof *state->views) : NULL;
    if (!state->views)
        return SLEY_ENOMEM;
    state->x = sley_matrix(x, trial->dtype, m, trial->k);
    state->y = sley_matrix(y, trial->dtype, m, trial->n);
    state->partial = sley_matrix(partial, SLEY_F32, m, trial->n);
    state->rows = sley_vector(trial->rows, SLEY_I64, trial->groups);
    bool nk = trial->storage == GMM_NK;
    const int64_t shape[] = {trial->groups, nk ? trial->n : trial->k, nk ? trial->k : trial->n};
    state->weights = sley_tensor_dense(weights, trial->dtype, 3, shape);
    if (nk)
        state->weights = sley_transposed(state->weights);
    if (trial->values.count == 0)
        return SLEY_OK;
    return values_fill(&state->weights, &trial->values, sley_comm_rank(state->comm),
                       sley_comm_size(state->comm));
}

/* The groups of weights that are laid out as the state's, but lie at `data`. */
static const sley_tensor *views_at(const struct state *state, void *data)
{
    sley_tensor stack = state->weights;
    stack.data = data;
    for (int g = 0; g < state->trial->groups; g++)
        state->views[g] = view_index(stack, g);
    return state->views;
}

static sley_status make_plans(struct plans *plans, const struct state *state,
                              const sley_tensor *weight, const sley_weights *packed)
{
    sley_gmm_desc desc = {
        .size = sizeof desc, .groups = state->trial->groups, .weight = weight, .packed = packed};
    sley_status st = sley_gmm_plan_create(&plans->fused, state->comm, &desc);
    desc.collective = SLEY_GMM_LOCAL;
    return st == SLEY_OK ? sley_gmm_plan_create(&plans->local, state->comm, &desc) : st;
}

static sley_status reserve_plans(struct copies *copies, struct pool *pool, int64_t count)
{
    copies->plans = pool_alloc(pool, count, sizeof *copies->plans);
    copies->count = copies->plans ? count : 0;
    return copies->plans ? SLEY_OK : SLEY_ENOMEM;
}

static sley_status copy_in_place(struct copies *copies, struct state *state)
{
    const struct gmm_trial *trial = state->trial;
    int64_t bytes = weight_bytes(trial);
    int64_t count = rotation_copies(trial->rotation_bytes, bytes, trial->groups);
    char *memory = pool_alloc(&state->pool, count, (size_t)bytes);
    sley_status st = memory ? reserve_plans(copies, &state->pool, count) : SLEY_ENOMEM;
    for (int64_t c = 0; c < count && st == SLEY_OK; c++) {
        void *copy = memcpy(memory + c * bytes, state->weights.data, (size_t)bytes);
        st = make_plans(&copies->plans[c], state, views_at(state, copy), NULL);
    }
    return st;
}

static sley_status copy_packed(struct copies *copies, struct state *state,
                               const struct packing *packing)
{
    const sley_weights_options options = packing_options(packing);
    sley_status st =
        rotation_pack(&copies->packed, &state->pool, state->trial->rotation_bytes,
                      views_at(state, state->weights.data), state->trial->groups, &options);
    if (st == SLEY_OK)
        st = reserve_plans(copies, &state->pool, copies->packed.count);
    for (int64_t c = 0; c < copies->count && st == SLEY_OK; c++)
        st = make_plans(&copies->plans[c], state, NULL, copies->packed.copies[c]);
    return st;
}

static void release_copies(struct copies *copies)
{
    for (int64_t c = 0; c < copies->count; c++) {
        sley_gmm_plan_destroy(copies->plans[c].fused);
        sley_gmm_plan_destroy(copies->plans[c].local);
    }
    rotation_release(&copies->packed);
}

static sley_status make_copies(struct state *state)
{
    const struct gmm_trial *trial = state->trial;
    if (trial->storage != GMM_PACKED)
        return copy_in_place(&state->own, state);
    sley_status st = copy_packed(&state->own, state, &trial->packing);
    if (st == SLEY_OK && gmm_trial_has_plain(trial))
        st = copy_packed(&state->plain, state, &(struct packing){.format = SLEY_WEIGHTS_PLAIN});
    return st;
}

static sley_status run_form(void *context, int form)
{
    struct state *state = context;
    struct copies *copies = form == GMM_PLAIN ? &state->plain : &state->own;
    const struct plans *plans = &copies->plans[copies->calls++ % copies->count];
    bool rounds = form == GMM_UNFUSED && state->y.dtype != SLEY_F32;
    const sley_tensor *y = rounds ? &state->partial : &state->y;
    const sley_gmm_args args = {.size = sizeof args,
                                .y = y,
                                .y_count = 1,
                                .x = &state->x,
                                .x_count = 1,
                                .rows = &state->rows};
    size_t count = (size_t)(y->shape[0] * y->shape[1]);
    bool local = form == GMM_UNFUSED || form == GMM_MATMUL;
    sley_status st = sley_gmm_run(local ? plans->local : plans->fused, &args, NULL);
    if (st == SLEY_OK && form == GMM_UNFUSED)
        st = sley_allreduce(state->comm, y->data, y->data, count, SLEY_F32, SLEY_SUM, NULL);
    if (st == SLEY_OK && rounds)
        st = sley_convert(state->y.data, state->y.dtype, y->data, SLEY_F32, count);
    return st;
}

/* Columns spread evenly over a matrix, its last among them. */
static sley_tensor sample_columns(sley_tensor matrix)
{
    int64_t n = matrix.shape[1];
    int64_t count = min64(n, REFERENCE_COLUMNS);
    int64_t step = count > 1 ? (n - 1) / (count - 1) : 1;
    matrix = view_slice(matrix, 1, n - 1 - (count - 1) * step, count);
    matrix.stride[1] *= step;
    return matrix;
}

static sley_status check_form(struct state *state, enum gmm_form form,
                              const struct reference_row *expected, int64_t k)
{
    static const char *const names[] = {"fused", "unfused", "matmul"};
    size_t bytes = (size_t)view_count(&state->y, 2) * sley_dtype_size(state->y.dtype);
    memset(state->y.data, 0xff, bytes); /* NaN in every type */
    sley_status st = run_form(state, form);
    if (st != SLEY_OK)
        return st;
    struct verdict verdict = {0};
    sley_tensor y = sample_columns(state->y);
    reference_judge(&verdict, expected, &y, k, 0, 0);
    if (!verdict_passes(&verdict))
        return sley_fail(SLEY_EMISMATCH,
                         "check failed: the %s form gives %.9g where fp64 gives %.9g", names[form],
                         verdict.found, verdict.expected);
    return SLEY_OK;
}

/* This rank's share of the sample, from the weights as they were packed. */
static sley_status expect(struct reference_row *expected, struct state *state)
{
    const struct gmm_trial *trial = state->trial;
    const double x_error = packing_x_error(&trial->packing);
    float *scratch = pool_alloc(&state->pool, trial->k * REFERENCE_COLUMNS, sizeof *scratch);
    sley_status st = scratch ? SLEY_OK : SLEY_ENOMEM;
    int64_t row = 0;
    for (int g = 0; g < trial->groups && st == SLEY_OK; row += trial->rows[g++]) {
        sley_tensor x = view_slice(state->x, 0, row, trial->rows[g]);
        sley_tensor weight = sample_columns(view_index(state->weights, g));
        sley_tensor rounded = sley_matrix(scratch, SLEY_F32, trial->k, weight.shape[1]);
        if (x_error > 0)
            st = packing_round(&rounded, &weight, &trial->packing);
        reference_matmul(expected + row, &x, x_error > 0 ? &rounded : &weight, NULL);
        if (x_error > 0)
            reference_loosen(expected + row, &x, &rounded, x_error);
    }
    return st;
}

static sley_status check_forms(struct state *state)
{
    const struct gmm_trial *trial = state->trial;
    const int64_t rows = state->y.shape[0];
    struct reference_row *expected = pool_alloc(&state->pool, rows, sizeof *expected);
    sley_status st = expected ? expect(expected, state) : SLEY_ENOMEM;
    if (st == SLEY_OK)
        st = check_form(state, GMM_MATMUL, expected, trial->k);
    if (st == SLEY_OK)
        st = sley_allreduce(state->comm, expected, expected,
                            (size_t)rows * sizeof *expected / sizeof(double), SLEY_F64, SLEY_SUM,
                            NULL);
    int64_t whole_k = trial->k * sley_comm_size(state->comm);
    if (st == SLEY_OK)
        st = check_form(state, GMM_UNFUSED, expected, whole_k);
    return st == SLEY_OK ? check_form(state, GMM_FUSED, expected, whole_k) : st;
}

sley_status gmm_trial_run(struct gmm_trial *trial, sley_comm *comm)
{
    struct state state = {.trial = trial, .comm = comm};
    int forms = gmm_trial_has_plain(trial) ? GMM_FORMS : GMM_PLAIN;
    trial->timing =
        (struct timing){run_form, &state, forms, trial->seconds, .min_rounds = MIN_ROUNDS};
    sley_status st = make_operands(&state);
    if (st == SLEY_OK)
        st = make_copies(&state);
    if (st == SLEY_OK)
        st = check_forms(&state);
    if (st == SLEY_OK)
        st = timing_measure(&trial->timing, comm);
    const sley_weights *packed = state.own.packed.count ? state.own.packed.copies[0] : NULL;
    size_t bytes = packed ? sley_weights_bytes(packed) : (size_t)weight_bytes(trial);
    trial->copies = state.own.count;
    trial->format = packed ? sley_weights_format_of(packed) : SLEY_WEIGHTS_PLAIN;
    trial->bits = packing_bits(bytes, weight_elements(trial));
    release_copies(&state.own);
    release_copies(&state.plain);
    pool_release(&state.pool);
    return st;
}
