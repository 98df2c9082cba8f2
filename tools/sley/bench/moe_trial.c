#include "bench/moe_trial.h"

#include "layer/random.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define MIN_ROUNDS 5

/* The experts change nothing, so a token comes back multiplied by the sum of its weights. */
struct state {
    const struct moe_trial *trial;
    struct pool pool;
    sley_moe_route *route;
    sley_tensor x, ids, weights, rows, counts, y;
    void *copy;
    size_t rows_bytes;
};

/* A normal value's distribution function makes it uniform. */
static double random_fraction(uint64_t *seed)
{
    return erfc(random_normal(seed) / M_SQRT2) / 2;
}

/* As a router would: the top_k best scores, which have Gumbel noise. That draws distinct experts
 * in proportion to their popularity. */
static void choose_experts(int32_t *ids, const struct moe_trial *trial, uint64_t *seed)
{
    double best[MOE_MAX_TOP_K + 1];
    int32_t chosen[MOE_MAX_TOP_K + 1];
    for (int32_t expert = 0; expert < trial->experts; expert++) {
        double score = (trial->skewed ? 1.0 / (expert + 1) : 1) / -log(random_fraction(seed));
        int64_t place = min64(expert, trial->top_k);
        for (; place > 0 && best[place - 1] < score; place--) {
            best[place] = best[place - 1];
            chosen[place] = chosen[place - 1];
        }
        best[place] = score;
        chosen[place] = expert;
    }
    memcpy(ids, chosen, (size_t)trial->top_k * sizeof *ids);
}

static sley_status make_tokens(struct state *state, int rank)
{
    const struct moe_trial *trial = state->trial;
    uint64_t seed = (uint64_t)rank << 32;
    int64_t elements = times(trial->tokens, trial->hidden);
    int64_t choices = trial->tokens * trial->top_k;
    void *x = random_values(&state->pool, &seed, trial->dtype, elements, 1);
    void *y = x ? pool_alloc(&state->pool, elements, sley_dtype_size(trial->dtype)) : NULL;
    float *weights = y ? random_values(&state->pool, &seed, SLEY_F32, choices, 0.25F) : NULL;
    int32_t *ids = weights ? pool_alloc(&state->pool, choices, sizeof *ids) : NULL;
    if (!ids)
        return SLEY_ENOMEM;
    for (int64_t token = 0; token < trial->tokens; token++)
        choose_experts(ids + token * trial->top_k, trial, &seed);
    state->x = sley_matrix(x, trial->dtype, trial->tokens, trial->hidden);
    state->y = sley_matrix(y, trial->dtype, trial->tokens, trial->hidden);
    state->weights = sley_matrix(weights, SLEY_F32, trial->tokens, trial->top_k);
    state->ids = sley_matrix(ids, SLEY_I32, trial->tokens, trial->top_k);
    return SLEY_OK;
}

static sley_status make_rows(struct state *state, int slots)
{
    const struct moe_trial *trial = state->trial;
    sley_moe_dispatch_args routing = {.size = sizeof routing, .ids = &state->ids};
    sley_status st = sley_moe_dispatch(state->route, &routing, NULL);
    if (st != SLEY_OK)
        return st;
    int64_t count = sley_moe_route_rows(state->route);
    int64_t bytes = times(count, trial->hidden * (int64_t)sley_dtype_size(trial->dtype));
    void *rows = pool_alloc(&state->pool, bytes, 1);
    state->copy = rows ? pool_alloc(&state->pool, bytes, 1) : NULL;
    void *counts = state->copy ? pool_alloc(&state->pool, slots, sizeof(int32_t)) : NULL;
    state->rows_bytes = (size_t)bytes;
    state->rows = sley_matrix(rows, trial->dtype, count, trial->hidden);
    state->counts = sley_vector(counts, SLEY_I32, slots);
    return counts ? SLEY_OK : SLEY_ENOMEM;
}

static sley_status set_up(struct state *state, sley_comm *comm)
{
    sley_moe *moe = NULL;
    sley_moe_desc desc = {.size = sizeof desc, .experts = state->trial->experts};
    sley_status st = sley_moe_create(&moe, comm, &desc);
    if (st == SLEY_OK)
        st = sley_moe_route_create(&state->route, moe);
    if (st == SLEY_OK)
        st = make_tokens(state, sley_comm_rank(comm));
    if (st == SLEY_OK)
        st = make_rows(state, sley_moe_local_experts(moe, NULL, 0, sley_comm_rank(comm)));
    sley_moe_destroy(moe);
    return st;
}

static sley_status run_form(void *context, int form)
{
    struct state *state = context;
    sley_moe_dispatch_args dispatch = {.size = sizeof dispatch,
                                       .rows = &state->rows,
                                       .counts = &state->counts,
                                       .x = &state->x,
                                       .ids = &state->ids,
                                       .quantization =
                                           state->trial->int8 ? SLEY_MOE_INT8 : SLEY_MOE_EXACT};
    sley_moe_combine_args combine = {
        .size = sizeof combine, .y = &state->y, .rows = &state->rows, .weights = &state->weights};
    sley_status st = SLEY_OK;
    if (form == MOE_BOTH || form == MOE_DISPATCH)
        st = sley_moe_dispatch(state->route, &dispatch, NULL);
    if (st == SLEY_OK && (form == MOE_BOTH || form == MOE_COMBINE))
        st = sley_moe_combine(state->route, &combine, NULL);
    if (form == MOE_COPY) {
        memcpy(state->copy, state->rows.data, state->rows_bytes);
        memcpy(state->rows.data, state->copy, state->rows_bytes);
    }
    return st;
}

static sley_status widen_row(float *row, const sley_tensor *view, int64_t token)
{
    int64_t offset = token * view->stride[0] * (int64_t)sley_dtype_size(view->dtype);
    return sley_convert(row, SLEY_F32, (char *)view->data + offset, view->dtype,
                        (size_t)view->shape[1]);
}

static sley_status check_token(const struct state *state, float *x, float *y, int64_t token)
{
    const struct moe_trial *trial = state->trial;
    const float *weights = (const float *)state->weights.data + token * trial->top_k;
    double sum = 0;
    double magnitude = 0;
    for (int64_t k = 0; k < trial->top_k; k++) {
        sum += weights[k];
        magnitude += fabsf(weights[k]);
    }
    /* No element of x reaches 4, so half a step of int8 is below 1/63. */
    double allowed = magnitude * (4.0 / 128 + (trial->int8 ? 1.0 / 63 : 0));
    sley_status st = widen_row(x, &state->x, token);
    if (st == SLEY_OK)
        st = widen_row(y, &state->y, token);
    for (int64_t i = 0; st == SLEY_OK && i < trial->hidden; i++) {
        if (!(fabs(y[i] - sum * x[i]) <= allowed))
            st = sley_fail(SLEY_ESYSTEM,
                           "wrong result: element %" PRId64 " of token %" PRId64 " is %g, not %g",
                           i, token, y[i], sum * x[i]);
    }
    return st;
}

static sley_status check(struct state *state)
{
    int64_t hidden = state->trial->hidden;
    float *rows = pool_alloc(&state->pool, 2 * hidden, sizeof *rows);
    sley_status st = rows ? SLEY_OK : SLEY_ENOMEM;
    for (int64_t token = 0; st == SLEY_OK && token < state->trial->tokens; token++)
        st = check_token(state, rows, rows + hidden, token);
    return st;
}

sley_status moe_trial_run(struct moe_trial *trial, sley_comm *comm)
{
    struct state state = {.trial = trial};
    trial->timing =
        (struct timing){run_form, &state, MOE_FORMS, trial->seconds, .min_rounds = MIN_ROUNDS};
    sley_status st = set_up(&state, comm);
    if (st == SLEY_OK)
        st = timing_measure(&trial->timing, comm);
    if (st == SLEY_OK)
        st = check(&state);
    if (st == SLEY_OK)
        st = sley_allreduce(comm, &trial->most_rows, &state.rows.shape[0], 1, SLEY_I64, SLEY_MAX,
                            NULL);
    sley_moe_route_destroy(state.route);
    pool_release(&state.pool);
    return st;
}
