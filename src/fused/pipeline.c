/* Every thread of every rank runs the same loop over the batches:
 *
 *     compute batch b      straight into the rank's outbox; one signal posts it
 *     reduce batch b - 1   the piece that this rank owns, from all ranks' partial sums
 *     gather batch b - 2   the other owners' results
 *
 * So data moves while later tiles compute, a rank may run a batch ahead of its peers before it
 * waits, and three slots are enough whatever the size of the output. Threads never meet: each
 * takes the next strip of a tile that is free, and the last to leave a stage sends its signal.
 *
 * A reduce-scatter is the same loop, in which a rank takes only the results for its own rows. So
 * the summing is spread evenly however the rows are split, and the bits are the allreduce's. */
#include "fused/pipeline.h"

#include "base/fpmode.h"
#include "base/trace.h"
#include "collective/claim.h"
#include "fused/output.h"
#include "kernel/epilogue.h"

#define STAGES 3

/* A batch is cut into about this many strips for each thread, to even out their finishing times. */
#define STRIPS_PER_THREAD 2

struct pipeline {
    const struct sley_problem *problem;
    const struct sley_call *call;
    const struct sley_exchange *exchange;
    const struct sley_errand *errand;
    int threads;
    int64_t batches; /* counted by the first thread */
    atomic_bool failed;
    _Alignas(SLEY_APART) _Atomic int64_t next_strip;
    /* Threads that have left a stage. No thread gets STAGES batches ahead of another. */
    _Alignas(SLEY_APART) atomic_int left[SLEY_LANES][STAGES];
};

struct worker {
    struct pipeline *pipeline;
    int thread;
    int64_t strips_passed;            /* all threads count the run's strips alike */
    int64_t own_strip;                /* the next that is this thread's */
    const struct sley_errand *errand; /* while it has one */
};

/* A batch on its way through the stages. */
struct parcel {
    struct sley_batch batch;
    struct sley_step partials, results;
};

/* With `up`, by the up projection of a gated group. */
static void multiply(const struct worker *worker, const struct sley_tile *tile, float *out, bool up)
{
    const struct sley_problem *problem = worker->pipeline->problem;
    const sley_gmm_plan *plan = problem->plan;
    const struct sley_plan_group *group = &plan->group[(up ? plan->groups : 0) + tile->group];
    const sley_tensor *x = sley_operand_view(&problem->x, tile->group);
    int64_t size = (int64_t)sley_dtype_size(plan->dtype);
    const void *rows[SLEY_GEMM_MAX_ROWS];
    for (int64_t i = 0; i < tile->rows; i++) {
        rows[i] = group->weights.k == 0
                      ? NULL
                      : sley_problem_row(problem, &problem->x, tile->group, tile->row + i, size);
    }
    struct sley_gemm_tile work = {.weights = &group->weights,
                                  .col = tile->col,
                                  .cols = tile->cols,
                                  .rows = tile->rows,
                                  .x = rows,
                                  .x_stride = x->stride[x->ndim - 1],
                                  .bias = group->bias,
                                  .bias_dtype = group->bias_dtype,
                                  .bias_stride = group->bias_stride,
                                  .out = out,
                                  .out_stride = tile->stride};
    int64_t traced_ns = sley_trace_start();
    sley_gemm_run(plan->comm->family, &work,
                  sley_workspace_scratch(plan->workspace, worker->thread));
    sley_trace_end(plan->comm->first_rank, "compute", "tile", traced_ns, "group", tile->group);
}

/* With no peer to wait for, a strip goes to y while it is still in cache. */
static void multiply_alone(const struct worker *worker, struct sley_tile strip)
{
    const struct sley_problem *problem = worker->pipeline->problem;
    float *sums = sley_workspace_tile(problem->plan->workspace, worker->thread);
    strip.stride = sley_round_up(strip.cols, SLEY_GEMM_COLUMN_UNIT);
    multiply(worker, &strip, sums, false);
    if (sley_plan_is_gated(problem->plan)) {
        float *up = sums + SLEY_TILE_FLOATS;
        multiply(worker, &strip, up, true);
        problem->plan->comm->family->epilogue->swiglu(sums, up, sley_tile_floats(&strip));
    }
    struct sley_batch batch = {.first = strip, .tiles = 1, .floats = sley_tile_floats(&strip)};
    sley_output_reduce(problem, &batch, (struct sley_range){0, batch.floats}, NULL,
                       &(struct sley_term){sums, 0, 1}, 1);
}

static int64_t strip_width(const struct pipeline *pipeline, const struct sley_batch *batch,
                           const struct sley_tile *tile)
{
    if (pipeline->threads == 1)
        return tile->stride;
    double part = sley_tile_cost(pipeline->problem, tile) / batch->cost;
    int64_t strips = sley_max((int64_t)(part * pipeline->threads * STRIPS_PER_THREAD + 0.5), 1);
    return sley_round_up(sley_div_up(tile->cols, strips), SLEY_GEMM_COLUMN_UNIT);
}

static void advance_errand(struct worker *worker)
{
    if (worker->errand && !worker->errand->step(worker->errand->arg))
        worker->errand = NULL;
}

/* Compute this thread's strips of a batch: into `outbox`, or into y if that is null. */
static void compute_strips(struct worker *worker, const struct sley_batch *batch, float *outbox)
{
    struct pipeline *pipeline = worker->pipeline;
    struct sley_tile tile = batch->first;
    int64_t tile_start = 0;
    for (int t = 0; t < batch->tiles; t++) {
        int64_t width = strip_width(pipeline, batch, &tile);
        for (int64_t col = 0; col < tile.cols; col += width) {
            if (worker->strips_passed++ != worker->own_strip)
                continue;
            advance_errand(worker);
            struct sley_tile strip = tile;
            strip.col += col;
            strip.cols = sley_min(width, tile.cols - col);
            if (outbox)
                multiply(worker, &strip, outbox + tile_start + col, false);
            else
                multiply_alone(worker, strip);
            worker->own_strip = atomic_fetch_add(&pipeline->next_strip, 1);
        }
        tile_start += sley_tile_floats(&tile);
        sley_tile_next(pipeline->problem, &tile);
    }
}

/* Leave a stage, and tell whether this thread is the last to. The counter carries the others'
 * writes to that one, which posts them. */
static bool leave(struct pipeline *pipeline, const struct sley_step *step)
{
    atomic_int *left = &pipeline->left[step->lane][step->number % STAGES];
    if (atomic_fetch_add(left, 1) + 1 < pipeline->threads)
        return false;
    atomic_store_explicit(left, 0, memory_order_relaxed); /* the post publishes it */
    return true;
}

/* The rank's other threads learn that a post has failed from the communicator. */
static sley_status posted(const struct pipeline *pipeline, sley_status st)
{
    return st == SLEY_OK ? st : sley_comm_fail_here(pipeline->call->comm);
}

static sley_status compute(struct worker *worker, const struct parcel *parcel)
{
    struct pipeline *pipeline = worker->pipeline;
    compute_strips(worker, &parcel->batch,
                   sley_exchange_outbox(pipeline->exchange, &parcel->partials));
    if (!leave(pipeline, &parcel->partials))
        return SLEY_OK;
    return posted(pipeline,
                  sley_exchange_post_sums(pipeline->exchange, pipeline->call, &parcel->partials,
                                          parcel->batch.floats * (int64_t)sizeof(float)));
}

static struct sley_range piece_of(const struct parcel *parcel, int owner)
{
    int64_t share = parcel->partials.share / (int64_t)sizeof(float);
    int64_t length = sley_exchange_piece(parcel->batch.floats, share, owner);
    return (struct sley_range){owner * share, owner * share + length};
}

/* This thread's part of a piece, in whole cache lines of results. */
static struct sley_range slice_of(const struct worker *worker, struct sley_range piece)
{
    int64_t length = sley_round_up(sley_div_up(piece.end - piece.begin, worker->pipeline->threads),
                                   SLEY_LINE / 2);
    int64_t begin = sley_min(piece.begin + worker->thread * length, piece.end);
    return (struct sley_range){begin, sley_min(begin + length, piece.end)};
}

/* A reduce-scatter sends a host only the results that its ranks keep. */
static sley_status publish(const struct pipeline *pipeline, const struct parcel *parcel)
{
    const struct sley_problem *problem = pipeline->problem;
    const sley_comm *comm = pipeline->call->comm;
    struct sley_range piece = piece_of(parcel, comm->rank);
    int64_t size = (int64_t)sley_dtype_size(problem->y.views->dtype);
    struct sley_portion wanted[SLEY_MAX_RANKS];
    bool scatters = problem->plan->collective == SLEY_GMM_REDUCE_SCATTER && comm->hosts->count > 1;
    if (scatters)
        sley_output_wanted(problem, &parcel->batch, piece, wanted);
    return sley_exchange_publish(pipeline->exchange, pipeline->call, &parcel->results,
                                 (piece.end - piece.begin) * size, scatters ? wanted : NULL);
}

static sley_status reduce(const struct worker *worker, const struct parcel *parcel)
{
    struct pipeline *pipeline = worker->pipeline;
    const sley_comm *comm = pipeline->call->comm;
    struct sley_term terms[SLEY_MAX_RANKS];
    int count = 0;
    sley_status st = sley_exchange_await_sums(pipeline->exchange, pipeline->call, &parcel->partials,
                                              terms, &count);
    if (st != SLEY_OK)
        return st;
    int64_t size = (int64_t)sley_dtype_size(pipeline->problem->y.views->dtype);
    struct sley_range piece = piece_of(parcel, comm->rank);
    struct sley_range slice = slice_of(worker, piece);
    int64_t skipped = slice.begin - piece.begin;
    for (int i = 0; i < count; i++)
        terms[i].data = (const float *)terms[i].data + skipped;
    char *results = sley_exchange_outbox(pipeline->exchange, &parcel->results);
    int64_t traced_ns = sley_trace_start();
    sley_output_reduce(pipeline->problem, &parcel->batch, slice, results + skipped * size, terms,
                       count);
    /* Where every post is read in place, a piece's owner is its only reader. */
    for (int i = 0; !comm->transport && i < count; i++) {
        if (i != comm->rank)
            sley_claim_lines(terms[i].data, (slice.end - slice.begin) * (int64_t)sizeof(float));
    }
    sley_trace_end(comm->first_rank, "transfer", "reduce", traced_ns, "bytes",
                   (slice.end - slice.begin) * size);
    return leave(pipeline, &parcel->results) ? posted(pipeline, publish(pipeline, parcel))
                                             : SLEY_OK;
}

/* After its `last` batch a reduce-scatter fills no more slots, so it need not await an owner that
 * has none of its rows, unless that owner's post must find it still there. */
static sley_status gather(const struct worker *worker, const struct parcel *parcel, bool last)
{
    const struct pipeline *pipeline = worker->pipeline;
    const sley_comm *comm = pipeline->call->comm;
    int64_t size = (int64_t)sley_dtype_size(pipeline->problem->y.views->dtype);
    bool may_skip =
        last && !comm->transport && pipeline->problem->plan->collective == SLEY_GMM_REDUCE_SCATTER;
    int64_t since_ns = 0;
    /* This rank's own post comes last: it tells that its other threads are done with the slot. */
    for (int i = 1; i <= comm->size; i++) {
        int owner = (comm->rank + i) % comm->size;
        struct sley_range piece = piece_of(parcel, owner);
        if (may_skip && !sley_output_keeps(pipeline->problem, &parcel->batch, piece))
            continue;
        const void *results = NULL;
        sley_status st = sley_exchange_await_published(
            pipeline->exchange, pipeline->call, &parcel->results, owner, &results, &since_ns);
        if (st != SLEY_OK)
            return st;
        struct sley_range slice = slice_of(worker, piece);
        if (owner == comm->rank)
            continue;
        int64_t traced_ns = sley_trace_start();
        sley_output_copy(pipeline->problem, &parcel->batch, slice,
                         (const char *)results + (slice.begin - piece.begin) * size);
        sley_trace_end(comm->first_rank, "transfer", "gather", traced_ns, "from rank", owner);
    }
    return SLEY_OK;
}

static struct parcel take_parcel(const struct pipeline *pipeline, struct sley_tile *next,
                                 int64_t index)
{
    const struct sley_exchange *exchange = pipeline->exchange;
    int64_t cut = sley_plan_crosses_hosts(pipeline->problem->plan) ? SLEY_NETWORK_CUT : 1;
    struct sley_batch batch =
        sley_batch_take(pipeline->problem, next, exchange->capacity / (int64_t)sizeof(float) / cut);
    return (struct parcel){
        .batch = batch,
        .partials = {SLEY_LANE_PARTIALS, exchange->steps[SLEY_LANE_PARTIALS] + 1 + index, false,
                     sley_exchange_share(exchange, batch.floats * (int64_t)sizeof(float))},
        .results = {SLEY_LANE_RESULTS, exchange->steps[SLEY_LANE_RESULTS] + 1 + index, false, 0}};
}

/* A run with no output still has one batch, so that the ranks compare their calls. */
static sley_status work_with_peers(struct worker *worker, int64_t *batches)
{
    const struct pipeline *pipeline = worker->pipeline;
    struct parcel parcels[STAGES];
    struct sley_tile next = sley_tile_first(pipeline->problem);
    sley_status st = SLEY_OK;
    *batches = 0;
    for (int64_t b = 0; st == SLEY_OK && b < *batches + 2; b++) {
        if (b == 0 || !sley_tile_is_end(pipeline->problem, &next)) {
            parcels[b % STAGES] = take_parcel(pipeline, &next, (*batches)++);
            st = compute(worker, &parcels[b % STAGES]);
        }
        if (st == SLEY_OK && b >= 1 && b <= *batches)
            st = reduce(worker, &parcels[(b - 1) % STAGES]);
        if (st == SLEY_OK && b >= 2)
            st = gather(worker, &parcels[(b - 2) % STAGES], b == *batches + 1);
    }
    return st;
}

static void work_alone(struct worker *worker)
{
    const struct sley_problem *problem = worker->pipeline->problem;
    struct sley_tile next = sley_tile_first(problem);
    while (!sley_tile_is_end(problem, &next)) {
        struct sley_batch batch =
            sley_batch_take(problem, &next, worker->pipeline->threads * SLEY_TILE_FLOATS);
        compute_strips(worker, &batch, NULL);
    }
    while (worker->errand)
        advance_errand(worker);
}

static void work(void *arg, int thread)
{
    struct pipeline *pipeline = arg;
    struct worker worker = {pipeline, thread, 0, thread, thread == 0 ? pipeline->errand : NULL};
    int64_t batches = 0;
    sley_fpmode mode = sley_fpmode_enter();
    if (!pipeline->exchange)
        work_alone(&worker);
    else if (work_with_peers(&worker, &batches) != SLEY_OK)
        atomic_store(&pipeline->failed, true);
    sley_fpmode_leave(mode);
    if (thread == 0)
        pipeline->batches = batches;
}

static void run_on_team(struct pipeline *pipeline)
{
    const sley_gmm_plan *plan = pipeline->problem->plan;
    pipeline->threads = plan->workspace->threads;
    atomic_init(&pipeline->next_strip, pipeline->threads);
    sley_team_run(plan->team, work, pipeline);
}

sley_status sley_pipeline_run(const struct sley_problem *problem, const struct sley_call *call)
{
    const sley_gmm_plan *plan = problem->plan;
    struct pipeline pipeline = {.problem = problem, .call = call, .exchange = plan->exchange};
    run_on_team(&pipeline);
    for (int lane = 0; plan->exchange && lane < SLEY_LANES; lane++)
        plan->exchange->steps[lane] += pipeline.batches;
    return atomic_load(&pipeline.failed) ? sley_control_status(plan->comm->control) : SLEY_OK;
}

void sley_pipeline_run_alone(const struct sley_problem *problem, const struct sley_errand *errand)
{
    run_on_team(&(struct pipeline){.problem = problem, .errand = errand});
}
