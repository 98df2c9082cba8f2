#include "bench/fused_trial.h"

#include "bench/rotation.h"
#include "files/array.h"
#include "layer/random.h"
#include "layer/reference.h"

#include <math.h>

#define MIN_ROUNDS 5
#define MAX_COPIES 1024 /* bounds the set-up for tiny weights, which then fit in a cache */

/* The weights for one call. */
struct copy {
    const sley_weights *single, *gated;
};

struct state {
    const struct fused_trial *trial;
    sley_comm *comm;
    struct pool pool;
    uint64_t seed;
    size_t counts[SLEY_MAX_RANKS]; /* of each rank's elements, in the steps' collective */
    sley_tensor x, own_x, weight;
    sley_tensor y[FUSED_FORMS];
    sley_tensor sums, own_sums; /* in fp32 */
    sley_tensor residual, residual_out, scales;
    sley_norm norm;
    struct rotation single, gated;
    int64_t calls;
};

/* After a failure the views have no data, and `*st` says so. */
static sley_tensor random_matrix(struct state *state, sley_status *st, sley_dtype dtype,
                                 int64_t rows, int64_t cols, float scale)
{
    void *data = *st == SLEY_OK
                     ? random_values(&state->pool, &state->seed, dtype, times(rows, cols), scale)
                     : NULL;
    if (!data)
        *st = SLEY_ENOMEM;
    return sley_matrix(data, dtype, rows, cols);
}

static int64_t rows_of(const struct state *state, int rank)
{
    int ranks = sley_comm_size(state->comm);
    return share_start(state->trial->m, ranks, rank + 1) -
           share_start(state->trial->m, ranks, rank);
}

static sley_status make_operands(struct state *state)
{
    const struct fused_trial *trial = state->trial;
    const sley_dtype dtype = trial->dtype;
    const int64_t m = trial->m;
    const int64_t n = trial->n;
    const int64_t own = rows_of(state, sley_comm_rank(state->comm));
    const int64_t columns = trial->op == FUSED_SWIGLU ? 2 * n : n;
    const bool multiplies = trial->op != FUSED_ALLREDUCE_NORM;
    sley_status st = SLEY_OK;
    state->x = random_matrix(state, &st, dtype, m, multiplies ? trial->k : n, 1);
    if (multiplies) {
        state->weight =
            random_matrix(state, &st, dtype, trial->k, columns, 1 / sqrtf((float)trial->k));
        state->sums = random_matrix(state, &st, SLEY_F32, m, columns, 1);
    }
    for (int form = 0; form < FUSED_FORMS; form++) {
        bool scattered = trial->op == FUSED_REDUCE_SCATTER && form != FUSED_MAIN_STEP;
        state->y[form] = random_matrix(state, &st, dtype, scattered ? own : m,
                                       form == FUSED_MAIN_STEP ? columns : n, 1);
    }
    if (trial->op == FUSED_REDUCE_SCATTER)
        state->own_sums = random_matrix(state, &st, SLEY_F32, own, n, 1);
    if (trial->op == FUSED_ALLGATHER)
        state->own_x = random_matrix(state, &st, dtype, own, trial->k, 1);
    if (trial->op >= FUSED_MATMUL_NORM) {
        state->seed = SLEY_MAX_RANKS; /* the same on every rank */
        state->residual = random_matrix(state, &st, dtype, m, n, 2);
        state->residual_out = random_matrix(state, &st, dtype, m, n, 1);
        state->scales = sley_vector(random_matrix(state, &st, dtype, 1, n, 1).data, dtype, n);
        state->norm = (sley_norm){sizeof state->norm, &state->residual_out, &state->residual,
                                  .weight = &state->scales};
    }
    for (int r = 0; r < sley_comm_size(state->comm); r++)
        state->counts[r] =
            (size_t)(rows_of(state, r) * (trial->op == FUSED_ALLGATHER ? trial->k : n));
    return st;
}

static sley_status make_copies(struct state *state)
{
    const struct fused_trial *trial = state->trial;
    if (trial->op == FUSED_ALLREDUCE_NORM)
        return SLEY_OK;
    int64_t each = view_count(&state->weight, 2) * (int64_t)sley_dtype_size(trial->dtype);
    int64_t bytes = min64(trial->rotation_bytes, times(each, MAX_COPIES));
    sley_weights_options options = packing_options(&trial->packing);
    sley_status st =
        rotation_pack(&state->single, &state->pool, bytes, &state->weight, 1, &options);
    options.gated = 1;
    if (st == SLEY_OK && trial->op == FUSED_SWIGLU)
        st = rotation_pack(&state->gated, &state->pool, bytes, &state->weight, 1, &options);
    return st;
}

static const sley_weights *copy_for(const struct rotation *rotation, int64_t call)
{
    return rotation->count ? rotation->copies[call % rotation->count] : NULL;
}

static size_t count_of(const sley_tensor *matrix)
{
    return (size_t)(matrix->shape[0] * matrix->shape[1]);
}

static sley_status run_as_one(const struct state *state, const struct copy *copy)
{
    const sley_tensor *y = &state->y[FUSED_AS_ONE];
    sley_matmul_options options = {sizeof options, .packed = copy->single};
    switch (state->trial->op) {
    case FUSED_SWIGLU:
        options.packed = copy->gated;
        options.activation = SLEY_ACTIVATION_SWIGLU;
        return sley_matmul(state->comm, y, &state->x, NULL, &options, NULL);
    case FUSED_REDUCE_SCATTER:
        return sley_matmul_reduce_scatter(state->comm, y, &state->x, NULL, &options, NULL);
    case FUSED_ALLGATHER:
        return sley_allgather_matmul(state->comm, y, &state->own_x, NULL, &options, NULL);
    case FUSED_ALLREDUCE_NORM:
        return sley_allreduce_norm(state->comm, y, &state->x, &state->norm, NULL);
    default:
        options.norm = state->trial->op == FUSED_MATMUL_NORM ? &state->norm : NULL;
        return sley_matmul_allreduce(state->comm, y, &state->x, NULL, &options, NULL);
    }
}

static sley_status run_main_step(const struct state *state, const struct copy *copy,
                                 const sley_tensor *y)
{
    if (state->trial->op == FUSED_ALLREDUCE_NORM)
        return sley_allreduce(state->comm, y->data, state->x.data, count_of(y), y->dtype, SLEY_SUM,
                              NULL);
    const sley_matmul_options options = {sizeof options, .packed = copy->single};
    return sley_matmul(state->comm, y, &state->x, NULL, &options, NULL);
}

/* The library has no activation on its own, so this is the loop that a user would write. It leaves
 * the results side by side at the start of the sums. */
static void activate(const sley_tensor *sums)
{
    int64_t n = sums->shape[1] / 2;
    float *out = sums->data;
    for (const float *gate = out; gate < (float *)sums->data + count_of(sums); gate += 2 * n) {
        for (int64_t j = 0; j < n; j++)
            *out++ = gate[j] / (1 + expf(-gate[j])) * gate[n + j];
    }
}

/* From this rank's fp32 sums to y. */
static sley_status finish_sums(const struct state *state, const sley_tensor *y, void *sums)
{
    sley_status st = SLEY_OK;
    if (state->trial->op == FUSED_SWIGLU) {
        activate(&state->sums);
    } else if (state->trial->op == FUSED_REDUCE_SCATTER) {
        void *own = y->dtype == SLEY_F32 ? y->data : state->own_sums.data;
        st = sley_reduce_scatterv(state->comm, own, sums, state->counts, NULL, SLEY_F32, SLEY_SUM,
                                  NULL);
        sums = own;
    } else {
        st = sley_allreduce(state->comm, sums, sums, count_of(y), SLEY_F32, SLEY_SUM, NULL);
    }
    return st == SLEY_OK && sums != y->data
               ? sley_convert(y->data, y->dtype, sums, SLEY_F32, count_of(y))
               : st;
}

static sley_status run_in_steps(const struct state *state, const struct copy *copy)
{
    const enum fused_op op = state->trial->op;
    const sley_tensor *y = &state->y[FUSED_IN_STEPS];
    bool has_sums = op != FUSED_ALLGATHER && op != FUSED_ALLREDUCE_NORM;
    bool summed_in_place = op == FUSED_MATMUL_ALLREDUCE || op == FUSED_MATMUL_NORM;
    bool into_y = !has_sums || (summed_in_place && y->dtype == SLEY_F32);
    sley_status st = SLEY_OK;
    if (op == FUSED_ALLGATHER)
        st = sley_allgatherv(state->comm, state->x.data, state->own_x.data, state->counts, NULL,
                             y->dtype, NULL);
    if (st == SLEY_OK)
        st = run_main_step(state, copy, into_y ? y : &state->sums);
    if (st == SLEY_OK && has_sums)
        st = finish_sums(state, y, into_y ? y->data : state->sums.data);
    if (st == SLEY_OK && op >= FUSED_MATMUL_NORM)
        st = sley_rms_norm(state->comm, y, y, &state->norm, NULL);
    return st;
}

static sley_status run_form(void *context, int form)
{
    struct state *state = context;
    const int64_t call = state->calls++;
    const struct copy copy = {copy_for(&state->single, call), copy_for(&state->gated, call)};
    if (form == FUSED_MAIN_STEP)
        return run_main_step(state, &copy, &state->y[form]);
    return form == FUSED_AS_ONE ? run_as_one(state, &copy) : run_in_steps(state, &copy);
}

/* The bits are the same, except that two activations may round to neighbours. */
static sley_status compare_forms(const struct state *state)
{
    const sley_tensor *fused = &state->y[FUSED_AS_ONE];
    double step = fused->dtype == SLEY_F32 ? 0x1p-20 : 0x1p-7;
    double tolerance = state->trial->op == FUSED_SWIGLU ? step : 0;
    for (int64_t i = 0; i < fused->shape[0]; i++) {
        for (int64_t j = 0; j < fused->shape[1]; j++) {
            double got = reference_element(fused, i, j);
            double want = reference_element(&state->y[FUSED_IN_STEPS], i, j);
            if (!(fabs(got - want) <= tolerance * (fabs(want) + 0x1p-16)))
                return sley_fail(
                    SLEY_EMISMATCH,
                    "check failed: the fused form gives %.9g where its steps give %.9g", got, want);
        }
    }
    return SLEY_OK;
}

sley_status fused_trial_run(struct fused_trial *trial, sley_comm *comm)
{
    struct state state = {.trial = trial, .comm = comm, .seed = (uint64_t)sley_comm_rank(comm)};
    trial->timing =
        (struct timing){run_form, &state, FUSED_FORMS, trial->seconds, .min_rounds = MIN_ROUNDS};
    sley_status st = make_operands(&state);
    if (st == SLEY_OK)
        st = make_copies(&state);
    if (st == SLEY_OK)
        st = timing_measure(&trial->timing, comm);
    if (st == SLEY_OK)
        st = compare_forms(&state);
    rotation_release(&state.single);
    rotation_release(&state.gated);
    pool_release(&state.pool);
    return st;
}
