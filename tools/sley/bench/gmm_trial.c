#include "bench/gmm_trial.h"

#include "files/array.h"
#include "launch/topology.h"
#include "layer/random.h"
#include "layer/reference.h"

#include <math.h>
#include <string.h>

/* The least that all ranks' copies of the weights add up to: a virtual machine may report any
 * size for its cache. */
#define MIN_ROTATION_BYTES (INT64_C(512) << 20)
#define MIN_ROUNDS 5
/* Bounds the set-up for tiny weights, which then fit in a cache. Counts copies times groups. */
#define MAX_MATRICES 16384

/* One copy of the weights. Every call takes the next, so none finds its weights in a cache. */
struct copy {
    sley_weights *packed;
    sley_gmm_plan *fused, *local;
};

struct state {
    const struct gmm_trial *trial;
    sley_comm *comm;
    struct pool pool;
    sley_tensor x, y, partial, rows;
    sley_tensor weights; /* [groups, K, N] */
    struct copy *copies;
    int64_t calls;
};

int64_t gmm_trial_rows(const struct gmm_trial *trial)
{
    int64_t rows = 0;
    for (int g = 0; g < trial->groups; g++)
        rows += trial->rows[g];
    return rows;
}

int64_t gmm_rotation_bytes(int64_t ranks)
{
    struct topology topology;
    int64_t cache = 0;
    if (topology_load(&topology) == SLEY_OK) {
        cache = topology_cache_bytes(&topology);
        topology_free(&topology);
    }
    return max64(2 * cache, MIN_ROTATION_BYTES) / ranks;
}

static int64_t weight_elements(const struct gmm_trial *trial)
{
    return times(times(trial->k, trial->n), trial->groups);
}

static int64_t weight_bytes(const struct gmm_trial *trial)
{
    return times(weight_elements(trial), (int64_t)sley_dtype_size(trial->dtype));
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
    void *weights = x ? random_values(&state->pool, &seed, trial->dtype, weight_elements(trial),
                                      1 / sqrtf((float)trial->k))
                      : NULL;
    if (!weights)
        return SLEY_ENOMEM;
    state->x = sley_matrix(x, trial->dtype, m, trial->k);
    state->y = sley_matrix(y, trial->dtype, m, trial->n);
    state->partial = sley_matrix(partial, SLEY_F32, m, trial->n);
    state->rows = sley_vector(trial->rows, SLEY_I64, trial->groups);
    bool nk = trial->weights == GMM_NK;
    const int64_t shape[] = {trial->groups, nk ? trial->n : trial->k, nk ? trial->k : trial->n};
    state->weights = sley_tensor_dense(weights, trial->dtype, 3, shape);
    if (nk)
        state->weights = sley_transposed(state->weights);
    return SLEY_OK;
}

/* `views` is scratch space. `memory` receives weights that are used in place. */
static sley_status make_copy(struct copy *copy, const struct state *state, sley_tensor *views,
                             void *memory)
{
    const struct gmm_trial *trial = state->trial;
    sley_tensor stack = state->weights;
    if (memory)
        stack.data = memcpy(memory, stack.data, (size_t)weight_bytes(trial));
    for (int g = 0; g < trial->groups; g++)
        views[g] = view_index(stack, g);
    sley_status st =
        memory ? SLEY_OK : sley_weights_pack(&copy->packed, views, trial->groups, NULL);
    sley_gmm_desc desc = {.size = sizeof desc,
                          .groups = trial->groups,
                          .weight = memory ? views : NULL,
                          .packed = copy->packed};
    if (st == SLEY_OK)
        st = sley_gmm_plan_create(&copy->fused, state->comm, &desc);
    desc.collective = SLEY_GMM_LOCAL;
    return st == SLEY_OK ? sley_gmm_plan_create(&copy->local, state->comm, &desc) : st;
}

static sley_status make_copies(struct state *state)
{
    const struct gmm_trial *trial = state->trial;
    int64_t bytes = weight_bytes(trial);
    bool in_place = trial->weights != GMM_PACKED;
    char *memory = in_place ? pool_alloc(&state->pool, trial->copies, (size_t)bytes) : NULL;
    sley_tensor *views = pool_alloc(&state->pool, trial->groups, sizeof *views);
    state->copies = pool_alloc(&state->pool, trial->copies, sizeof *state->copies);
    if ((in_place && !memory) || !views || !state->copies)
        return SLEY_ENOMEM;
    sley_status st = SLEY_OK;
    for (int64_t c = 0; c < trial->copies && st == SLEY_OK; c++)
        st = make_copy(&state->copies[c], state, views, in_place ? memory + c * bytes : NULL);
    return st;
}

static sley_status run_form(void *context, int form)
{
    struct state *state = context;
    const struct copy *copy = &state->copies[state->calls++ % state->trial->copies];
    bool rounds = form == GMM_UNFUSED && state->y.dtype != SLEY_F32;
    const sley_tensor *y = rounds ? &state->partial : &state->y;
    const sley_gmm_args args = {.size = sizeof args,
                                .y = y,
                                .y_count = 1,
                                .x = &state->x,
                                .x_count = 1,
                                .rows = &state->rows};
    size_t count = (size_t)(y->shape[0] * y->shape[1]);
    sley_status st = sley_gmm_run(form == GMM_FUSED ? copy->fused : copy->local, &args, NULL);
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

static sley_status check_forms(struct state *state)
{
    const struct gmm_trial *trial = state->trial;
    struct reference_row *expected = pool_alloc(&state->pool, state->y.shape[0], sizeof *expected);
    if (!expected)
        return SLEY_ENOMEM;
    int64_t row = 0;
    for (int g = 0; g < trial->groups; row += trial->rows[g++]) {
        sley_tensor x = view_slice(state->x, 0, row, trial->rows[g]);
        sley_tensor weight = sample_columns(view_index(state->weights, g));
        reference_matmul(expected + row, &x, &weight, NULL);
    }
    sley_status st = check_form(state, GMM_MATMUL, expected, trial->k);
    if (st == SLEY_OK)
        st = sley_allreduce(state->comm, expected, expected,
                            (size_t)row * sizeof *expected / sizeof(double), SLEY_F64, SLEY_SUM,
                            NULL);
    int64_t whole_k = trial->k * sley_comm_size(state->comm);
    if (st == SLEY_OK)
        st = check_form(state, GMM_UNFUSED, expected, whole_k);
    return st == SLEY_OK ? check_form(state, GMM_FUSED, expected, whole_k) : st;
}

sley_status gmm_trial_run(struct gmm_trial *trial, sley_comm *comm)
{
    struct state state = {.trial = trial, .comm = comm};
    trial->copies =
        min64(trial->rotation_bytes / weight_bytes(trial) + 1, MAX_MATRICES / trial->groups);
    trial->timing =
        (struct timing){run_form, &state, GMM_FORMS, trial->seconds, .min_rounds = MIN_ROUNDS};
    sley_status st = make_operands(&state);
    if (st == SLEY_OK)
        st = make_copies(&state);
    if (st == SLEY_OK)
        st = check_forms(&state);
    if (st == SLEY_OK)
        st = timing_measure(&trial->timing, comm);
    for (int64_t c = 0; state.copies && c < trial->copies; c++) {
        sley_gmm_plan_destroy(state.copies[c].fused);
        sley_gmm_plan_destroy(state.copies[c].local);
        sley_weights_destroy(state.copies[c].packed);
    }
    pool_release(&state.pool);
    return st;
}
