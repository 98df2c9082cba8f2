#include "layer/layer.h"

#include "bench/timing.h"
#include "cli.h"
#include "files/array.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* What a rank hands back. */
struct outcome {
    int threads;
    int runs;
    double ms;
    sley_weights_format format;
    size_t weight_bytes;
    struct verdict verdict, cost;
};

struct job {
    const struct layer *layer;
    const struct layer_options *options;
    /* In shared memory, unless the ranks come from a launcher and each has a copy. */
    sley_tensor y; /* rank 0's */
    struct outcome *outcomes;
};

/* One rank's share. */
struct part {
    struct pool pool;
    sley_weights *packed;
    sley_gmm_plan *plan;
    sley_tensor x, y, rows;
};

static sley_status prepare(struct part *part, const struct job *job, sley_comm *comm)
{
    const struct layer *layer = job->layer;
    int rank = sley_comm_rank(comm);
    int64_t n = job->y.shape[1];
    int64_t start = share_start(layer->x.shape[1], sley_comm_size(comm), rank);
    int64_t depth = share_start(layer->x.shape[1], sley_comm_size(comm), rank + 1) - start;
    part->x = view_slice(layer->x, 1, start, depth);
    part->rows = sley_vector(layer->rows, SLEY_I64, layer->groups);
    part->y = job->y;
    if (rank > 0)
        part->y.data =
            pool_alloc(&part->pool, view_count(&job->y, 2), sley_dtype_size(job->y.dtype));
    sley_tensor *weights = pool_alloc(&part->pool, layer->groups, sizeof *weights);
    sley_tensor *bias = pool_alloc(&part->pool, layer->groups, sizeof *bias);
    if (!part->y.data || !weights || !bias)
        return SLEY_ENOMEM;

    bool adds_bias = layer->bias && rank == 0;
    for (int g = 0; g < layer->groups; g++) {
        weights[g] = view_slice(layer->weights[g], 0, start, depth);
        if (adds_bias)
            bias[g] = sley_vector(layer->bias + g * n, SLEY_F32, n);
    }
    const sley_weights_options options = packing_options(&job->options->packing);
    sley_status st = sley_weights_pack(&part->packed, weights, layer->groups, &options);
    const sley_gmm_desc desc = {.size = sizeof desc,
                                .groups = layer->groups,
                                .packed = part->packed,
                                .bias = adds_bias ? bias : NULL};
    return st == SLEY_OK ? sley_gmm_plan_create(&part->plan, comm, &desc) : st;
}

static sley_status run_once(void *context, int form)
{
    (void)form;
    const struct part *part = context;
    const sley_gmm_args args = {.size = sizeof args,
                                .y = &part->y,
                                .y_count = 1,
                                .x = &part->x,
                                .x_count = 1,
                                .rows = &part->rows};
    return sley_gmm_run(part->plan, &args, NULL);
}

/* Some columns of a group's weight, with each rank's share of K as that rank packed it. */
static sley_status round_columns(const sley_tensor *dst, const sley_tensor *weight,
                                 const struct layer_options *options)
{
    const int64_t ranks = options->launch.ranks;
    sley_status st = SLEY_OK;
    for (int64_t r = 0; r < ranks && st == SLEY_OK; r++) {
        int64_t start = share_start(weight->shape[0], ranks, r);
        int64_t depth = share_start(weight->shape[0], ranks, r + 1) - start;
        sley_tensor to = view_slice(*dst, 0, start, depth);
        sley_tensor from = view_slice(*weight, 0, start, depth);
        st = packing_round(&to, &from, &options->packing);
    }
    return st;
}

struct scratch {
    struct reference_row *rows;
    float *weight; /* [K, REFERENCE_COLUMNS] */
};

static sley_status check_group(struct outcome *outcome, const struct scratch *scratch,
                               const struct job *job, int group, int64_t row, int64_t column)
{
    const struct layer *layer = job->layer;
    int64_t k = layer->x.shape[1];
    int64_t n = job->y.shape[1];
    int64_t columns = min64(REFERENCE_COLUMNS, n - column);
    sley_tensor x = view_slice(layer->x, 0, row, layer->rows[group]);
    sley_tensor y = view_slice(view_slice(job->y, 0, row, layer->rows[group]), 1, column, columns);
    sley_tensor weight = view_slice(layer->weights[group], 1, column, columns);
    const float *bias = layer->bias ? layer->bias + group * n + column : NULL;
    reference_matmul(scratch->rows, &x, &weight, bias);
    double x_error = packing_x_error(&job->options->packing);
    if (x_error > 0) {
        reference_judge(&outcome->cost, scratch->rows, &y, k, row, column);
        sley_tensor rounded = sley_matrix(scratch->weight, SLEY_F32, k, columns);
        sley_status st = round_columns(&rounded, &weight, job->options);
        if (st != SLEY_OK)
            return st;
        reference_matmul(scratch->rows, &x, &rounded, bias);
        reference_loosen(scratch->rows, &x, &rounded, x_error);
    }
    reference_judge(&outcome->verdict, scratch->rows, &y, k, row, column);
    return SLEY_OK;
}

/* Every rank must hold rank 0's bits, and each compares a share of those with the reference. */
static sley_status check(struct outcome *outcome, struct part *part, const struct job *job,
                         sley_comm *comm)
{
    size_t bytes = (size_t)view_count(&job->y, 2) * sley_dtype_size(job->y.dtype);
    if (bytes == 0)
        return SLEY_OK;
    if (job->options->launch.joined) {
        sley_status st = sley_broadcast(comm, job->y.data, job->y.data, bytes, SLEY_U8, 0, NULL);
        if (st != SLEY_OK)
            return st;
    }
    if (memcmp(part->y.data, job->y.data, bytes) != 0)
        return sley_fail(SLEY_EMISMATCH, "check failed: its result differs from that of rank 0");
    const struct scratch scratch = {
        pool_alloc(&part->pool, job->y.shape[0], sizeof *scratch.rows),
        pool_alloc(&part->pool, job->layer->x.shape[1] * REFERENCE_COLUMNS, sizeof(float))};
    if (!scratch.rows || !scratch.weight)
        return SLEY_ENOMEM;
    int64_t first = sley_comm_rank(comm) * REFERENCE_COLUMNS;
    int64_t step = sley_comm_size(comm) * REFERENCE_COLUMNS;
    int64_t row = 0;
    sley_status st = SLEY_OK;
    for (int g = 0; g < job->layer->groups; row += job->layer->rows[g++]) {
        for (int64_t column = first; column < job->y.shape[1] && st == SLEY_OK; column += step)
            st = check_group(outcome, &scratch, job, g, row, column);
    }
    return st;
}

static sley_status run_rank(sley_comm *comm, void *context)
{
    const struct job *job = context;
    struct part part = {0};
    struct timing timing = {run_once, &part, .forms = 1, .seconds = job->options->seconds};
    sley_status st = prepare(&part, job, comm);
    if (st == SLEY_OK)
        st = timing_measure(&timing, comm);
    struct outcome *outcome = &job->outcomes[sley_comm_rank(comm)];
    *outcome = (struct outcome){sley_comm_threads(comm), timing.rounds, timing.median_ms[0],
                                .format = sley_weights_format_of(part.packed),
                                .weight_bytes = sley_weights_bytes(part.packed)};
    if (st == SLEY_OK && job->options->check)
        st = check(outcome, &part, job, comm);
    if (st == SLEY_OK && job->options->launch.joined)
        st = sley_allgather(comm, job->outcomes, outcome, sizeof *outcome, SLEY_U8, NULL);
    sley_gmm_plan_destroy(part.plan);
    sley_weights_destroy(part.packed);
    pool_release(&part.pool);
    return st;
}

int layer_run(struct layer_result *result, struct pool *pool, const struct layer *layer,
              const struct layer_options *options)
{
    const struct launch *launch = &options->launch;
    int64_t m = layer->x.shape[0];
    int64_t n = layer->weights[0].shape[1];
    void *y = pool_alloc_shared(pool, times(m, n), sley_dtype_size(layer->x.dtype));
    struct outcome *outcomes = pool_alloc_shared(pool, launch->ranks, sizeof *outcomes);
    if (!y || !outcomes)
        return cli_exit_status(SLEY_ENOMEM);
    struct job job = {layer, options, sley_matrix(y, layer->x.dtype, m, n), outcomes};
    int status = launch_communicator(launch, run_rank, &job);
    if (status != EXIT_SUCCESS)
        return status;

    *result = (struct layer_result){job.y,
                                    (int)launch->ranks,
                                    .runs = outcomes[0].runs,
                                    .ms = outcomes[0].ms,
                                    .format = outcomes[0].format,
                                    .checked = options->check,
                                    .rounded = packing_x_error(&options->packing) > 0};
    for (int r = 0; r < launch->ranks; r++) {
        result->threads += outcomes[r].threads;
        verdict_merge(&result->verdict, &outcomes[r].verdict);
        verdict_merge(&result->cost, &outcomes[r].cost);
        result->weight_bytes += outcomes[r].weight_bytes;
    }
    return EXIT_SUCCESS;
}

static sley_status report_check(FILE *out, const struct layer_result *result)
{
    const struct verdict *verdict = &result->verdict;
    const struct verdict *cost = &result->cost;
    if (!verdict_passes(verdict))
        return sley_fail(SLEY_EMISMATCH,
                         "check failed: y[%" PRId64 ", %" PRId64 "] is %.9g, and fp64 gives %.9g; "
                         "the error is %.3g times its bound",
                         verdict->row, verdict->column, verdict->found, verdict->expected,
                         verdict->share_of_bound);
    fprintf(out, "check  passed: largest error against fp64%s %.3g, among values up to %.3g\n",
            result->rounded ? " on the rounded weights" : "", verdict->largest_error,
            verdict->largest_value);
    fprintf(out,
            "       at worst %.2g of the bound: (K + 2) 2^-24 (|x||w| + |bias|)%s, then one "
            "rounding to %s\n",
            verdict->share_of_bound, result->rounded ? " + x's rounding" : "",
            sley_dtype_name(result->y.dtype));
    if (cost->value_squares > 0)
        fprintf(out,
                "cost   against the weights as given, the error is %.3g%% of y (root mean square), "
                "and at most %.3g\n",
                100 * sqrt(cost->error_squares / cost->value_squares), cost->largest_error);
    return SLEY_OK;
}

sley_status layer_report(FILE *out, const struct layer *layer, const struct layer_result *result)
{
    const char *kernel = NULL;
    sley_status st = sley_kernel_name(&kernel);
    if (st != SLEY_OK)
        return st;
    int64_t m = layer->x.shape[0];
    int64_t k = layer->x.shape[1];
    int64_t n = result->y.shape[1];
    fprintf(out, "layer  %d group%s, %" PRId64 " row%s, K %" PRId64 ", N %" PRId64 ", %s%s\n",
            layer->groups, plural(layer->groups), m, plural(m), k, n,
            sley_dtype_name(layer->x.dtype), layer->bias ? ", with bias" : "");
    fprintf(out, "packed %s, %.2f bits a weight\n", packing_name(result->format),
            packing_bits(result->weight_bytes, layer->groups * k * n));
    fprintf(out, "ranks  %d, with %d thread%s in all and %s kernels\n", result->ranks,
            result->threads, plural(result->threads), kernel);
    fprintf(out, "time   %.3f ms, %.4g GFLOP/s (median of %d run%s)\n", result->ms,
            2e-6 * (double)m * (double)k * (double)n / result->ms, result->runs,
            plural(result->runs));
    return result->checked ? report_check(out, result) : SLEY_OK;
}
