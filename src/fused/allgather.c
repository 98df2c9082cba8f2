/* The rows of x are gathered and multiplied in rounds. A round has the same fraction of every
 * rank's rows, so all links carry data at once, and it is multiplied as one matrix, so the weights
 * are read as seldom as by a plain matmul.
 *
 * While a round is multiplied, the calling thread fetches the next between its strips, one step of
 * the exchange at a time. It takes a step from every rank before it posts its next. */
#include "fused/allgather.h"

#include "fused/output.h"
#include "fused/pipeline.h"
#include "kernel/gemm_pack.h"

/* A round has at most this many rows, and one more for each rank: two of the tallest tiles. */
#define ROUND_ROWS 384

struct gathering {
    const struct sley_problem *problem;
    const struct sley_call *call;
    int64_t k, size; /* of a row, and in bytes of an element */
    int64_t rounds;
    bool own_in_place;  /* the matmul reads this rank's rows from x itself */
    sley_tensor landed; /* `gathered`, or the hold */
    sley_status status;
};

struct round {
    struct gathering *gathering;
    int64_t index;
    int64_t rows;
    int64_t steps, posted;
    /* Each row, those of rank 0 first. */
    char *x[ROUND_ROWS + SLEY_MAX_RANKS], *y[ROUND_ROWS + SLEY_MAX_RANKS];
};

/* The hold starts with two rounds, which are too large for a stack: the one that is multiplied, and
 * the next. A matrix for the rows of each follows. */
#define ROUNDS_BYTES sley_round_up(2 * sizeof(struct round), SLEY_APART)

static sley_tensor hold_of(const sley_gmm_plan *plan)
{
    int64_t size = (int64_t)sley_dtype_size(plan->dtype);
    return sley_matrix(plan->hold ? plan->hold + ROUNDS_BYTES : NULL, plan->dtype,
                       2 * (ROUND_ROWS + plan->comm->size),
                       sley_odd_lines(plan->group[0].weights.k * size) / size);
}

size_t sley_allgather_hold_bytes(const sley_gmm_plan *plan)
{
    sley_tensor hold = hold_of(plan);
    return ROUNDS_BYTES + sley_tensor_count(&hold, 2) * sley_dtype_size(hold.dtype);
}

/* The rows that `rank` gives to a round, counted among its own. */
static struct sley_range share_of(const struct round *round, int rank)
{
    const int64_t *first = &round->gathering->problem->rank_row[rank];
    int64_t rows = first[1] - first[0];
    int64_t most = sley_div_up(rows, round->gathering->rounds);
    return (struct sley_range){sley_min(round->index * most, rows),
                               sley_min((round->index + 1) * most, rows)};
}

static int64_t step_elements(const struct gathering *gathering)
{
    return gathering->problem->plan->exchange->piece / gathering->size;
}

static void add_row(struct round *round, int rank, int64_t row)
{
    const struct gathering *gathering = round->gathering;
    const struct sley_problem *problem = gathering->problem;
    const sley_tensor *y = problem->y.views;
    int64_t among_all = problem->rank_row[rank] + row;
    int64_t in_hold = round->index % 2 * (gathering->landed.shape[0] / 2) + round->rows;
    round->x[round->rows] =
        gathering->own_in_place && rank == problem->plan->comm->rank
            ? sley_view_row(problem->x.views, row, gathering->size)
            : sley_view_row(&gathering->landed, problem->gathered ? among_all : in_hold,
                            gathering->size);
    round->y[round->rows++] = sley_view_width(y) > 0
                                  ? sley_view_row(y, among_all, (int64_t)sley_dtype_size(y->dtype))
                                  : NULL;
}

static void round_start(struct round *round, struct gathering *gathering, int64_t index)
{
    round->gathering = gathering;
    round->index = index;
    round->rows = round->steps = round->posted = 0;
    for (int rank = 0; rank < gathering->call->comm->size; rank++) {
        struct sley_range share = share_of(round, rank);
        for (int64_t row = share.begin; row < share.end; row++)
            add_row(round, rank, row);
        round->steps = sley_max(round->steps, sley_div_up((share.end - share.begin) * gathering->k,
                                                          step_elements(gathering)));
    }
}

/* The elements of a rank's share that travel in the step that was posted last. */
static struct sley_range piece_of(const struct round *round, struct sley_range share)
{
    int64_t elements = (share.end - share.begin) * round->gathering->k;
    int64_t most = step_elements(round->gathering);
    return (struct sley_range){sley_min((round->posted - 1) * most, elements),
                               sley_min(round->posted * most, elements)};
}

static struct sley_step last_step(const struct sley_exchange *exchange)
{
    return (struct sley_step){SLEY_LANE_PARTIALS, exchange->steps[SLEY_LANE_PARTIALS], false, 0};
}

static sley_status post(struct round *round)
{
    const struct gathering *gathering = round->gathering;
    const sley_tensor *x = gathering->problem->x.views;
    const int64_t k = gathering->k;
    const int64_t size = gathering->size;
    struct sley_exchange *exchange = gathering->problem->plan->exchange;
    round->posted++;
    exchange->steps[SLEY_LANE_PARTIALS]++;
    struct sley_step step = last_step(exchange);
    struct sley_range share = share_of(round, gathering->call->comm->rank);
    struct sley_range piece = piece_of(round, share);
    char *outbox = sley_exchange_outbox(exchange, &step);
    for (int64_t at = piece.begin, count = 0; at < piece.end; at += count) {
        count = sley_min(k - at % k, piece.end - at);
        sley_gather_strided(outbox + (at - piece.begin) * size,
                            sley_view_row(x, share.begin + at / k, size) +
                                at % k * sley_view_step(x) * size,
                            sley_view_step(x), count, (int)size);
    }
    return sley_exchange_publish(exchange, gathering->call, &step, (piece.end - piece.begin) * size,
                                 NULL);
}

static void land(const struct gathering *gathering, char *const *rows, struct sley_range piece,
                 const char *data)
{
    const int64_t k = gathering->k;
    const int64_t step = sley_view_step(&gathering->landed) * gathering->size;
    for (int64_t at = piece.begin, count = 0; at < piece.end; at += count) {
        count = sley_min(k - at % k, piece.end - at);
        sley_spread(rows[at / k] + at % k * step, step, data + (at - piece.begin) * gathering->size,
                    count, gathering->size);
    }
}

static sley_status take(const struct round *round)
{
    const struct gathering *gathering = round->gathering;
    const struct sley_exchange *exchange = gathering->problem->plan->exchange;
    const sley_comm *comm = gathering->call->comm;
    const struct sley_step step = last_step(exchange);
    int64_t since_ns = 0;
    char *const *rows = round->x;
    for (int rank = 0; rank < comm->size; rank++) {
        const void *data = NULL;
        sley_status st =
            sley_exchange_await_published(exchange, gathering->call, &step, rank, &data, &since_ns);
        if (st != SLEY_OK)
            return st;
        struct sley_range share = share_of(round, rank);
        if (rank != comm->rank || !gathering->own_in_place)
            land(gathering, rows, piece_of(round, share), data);
        rows += share.end - share.begin;
    }
    return SLEY_OK;
}

/* Take the step that is under way and post the next. Returns whether one is under way then. */
static bool advance(void *arg)
{
    struct round *round = arg;
    sley_status st = round->posted > 0 ? take(round) : SLEY_OK;
    bool more = round->posted < round->steps;
    if (st == SLEY_OK && more)
        st = post(round);
    round->gathering->status = st;
    return st == SLEY_OK && more;
}

static void multiply(const struct round *round, struct round *next)
{
    const struct gathering *gathering = round->gathering;
    struct sley_problem part; /* mostly arrays that one group and no ranks leave unused */
    part.plan = gathering->problem->plan;
    part.x = (struct sley_operand){&gathering->landed, .starts = round->x};
    part.y = (struct sley_operand){gathering->problem->y.views, .starts = round->y};
    part.first_row[0] = 0;
    part.first_row[1] = round->rows;
    part.kept = (struct sley_range){0, round->rows};
    sley_pipeline_run_alone(&part, next ? &(struct sley_errand){advance, next} : NULL);
}

sley_status sley_allgather_run(const struct sley_problem *problem, const struct sley_call *call)
{
    const sley_gmm_plan *plan = problem->plan;
    struct gathering gathering = {.problem = problem,
                                  .call = call,
                                  .k = plan->group[0].weights.k,
                                  .size = (int64_t)sley_dtype_size(plan->dtype),
                                  .rounds = sley_div_up(sley_problem_rows(problem, 0), ROUND_ROWS),
                                  .own_in_place =
                                      !problem->gathered && sley_view_step(problem->x.views) == 1,
                                  .landed = problem->gathered ? *problem->gathered : hold_of(plan)};
    /* With nothing to send the ranks still compare their calls, and y may still need its bias. */
    if (gathering.k == 0 || gathering.rounds == 0) {
        sley_pipeline_run_alone(problem, NULL);
        return sley_exchange_sync(call);
    }
    struct round *rounds = (struct round *)plan->hold;
    round_start(&rounds[0], &gathering, 0);
    while (advance(&rounds[0]))
        ;
    for (int64_t i = 0; gathering.status == SLEY_OK && i < gathering.rounds; i++) {
        struct round *next = i + 1 < gathering.rounds ? &rounds[(i + 1) % 2] : NULL;
        if (next)
            round_start(next, &gathering, i + 1);
        multiply(&rounds[i % 2], next);
    }
    return gathering.status;
}
