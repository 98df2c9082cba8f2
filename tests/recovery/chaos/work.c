#include "recovery/chaos/work.h"

#include "support/ranks.h"
#include "support/values.h"

#include <stdlib.h>
#include <string.h>

#define MAX_RANKS 8
#define PULLED (1 << 20) /* elements of a message that its receiver reads where it lies */

struct work {
    sley_comm *comm;
    int rank, size;
    uint64_t random; /* the same on all ranks */
    int salt, root;
    size_t count;       /* of a block */
    int32_t *src, *dst; /* a block for each rank; `src` has this rank's values */
};

static int32_t value(const struct work *work, int rank, size_t index)
{
    return (int32_t)((index * 7 + (size_t)(rank + 1) * work->salt) % 1009);
}

static int pick(struct work *work, int count)
{
    return (int)random_between(&work->random, 0, count - 1);
}

static void fill(const struct work *work, int32_t *data, size_t count)
{
    for (size_t i = 0; i < count; i++)
        data[i] = value(work, work->rank, i);
}

/* These return `st`, and check a block if that is SLEY_OK. */

static sley_status is_copy(sley_status st, const struct work *work, const int32_t *block, int rank,
                           size_t from)
{
    for (size_t i = 0; st == SLEY_OK && i < work->count; i++)
        CHECK(block[i] == value(work, rank, from + i));
    return st;
}

static sley_status is_sum(sley_status st, const struct work *work, const int32_t *block,
                          size_t from)
{
    for (size_t i = 0; st == SLEY_OK && i < work->count; i++) {
        int32_t sum = 0;
        for (int r = 0; r < work->size; r++)
            sum += value(work, r, from + i);
        CHECK(block[i] == sum);
    }
    return st;
}

static sley_status is_from_all(sley_status st, const struct work *work, const int32_t *blocks,
                               size_t from)
{
    for (int r = 0; r < work->size; r++)
        is_copy(st, work, blocks + r * work->count, r, from);
    return st;
}

static size_t own_block(const struct work *work)
{
    return work->rank * work->count;
}

static sley_status sum_into(struct work *work, int32_t *dst, const int32_t *src)
{
    sley_choice choice = {.size = sizeof choice,
                          .algorithm = pick(work, SLEY_ALGORITHM_ATOMIC_ADD + 1),
                          .windows = SLEY_WINDOWS_DIRECT};
    CHECK_OK(sley_comm_force(work->comm, &choice));
    sley_status st = sley_allreduce(work->comm, dst, src, work->count, SLEY_I32, SLEY_SUM, NULL);
    return is_sum(st, work, dst, 0);
}

static sley_status allreduce(struct work *work)
{
    return sum_into(work, work->dst, work->src);
}

static sley_status on_stream(struct work *work)
{
    sley_stream *stream = NULL;
    CHECK_OK(sley_stream_create(&stream, NULL));
    CHECK_OK(
        sley_allreduce(work->comm, work->dst, work->src, work->count, SLEY_I32, SLEY_SUM, stream));
    CHECK_OK(sley_barrier(work->comm, 0, stream));
    sley_status st = sley_stream_wait(stream, SLEY_TIMEOUT_NEVER);
    sley_stream_destroy(stream);
    return is_sum(st, work, work->dst, 0);
}

static sley_status reduce(struct work *work)
{
    sley_status st = sley_reduce(work->comm, work->dst, work->src, work->count, SLEY_I32, SLEY_SUM,
                                 work->root, NULL);
    return work->rank == work->root ? is_sum(st, work, work->dst, 0) : st;
}

static sley_status broadcast(struct work *work)
{
    sley_status st =
        sley_broadcast(work->comm, work->dst, work->src, work->count, SLEY_I32, work->root, NULL);
    return is_copy(st, work, work->dst, work->root, 0);
}

static sley_status allgather(struct work *work)
{
    sley_status st = sley_allgather(work->comm, work->dst, work->src, work->count, SLEY_I32, NULL);
    return is_from_all(st, work, work->dst, 0);
}

static sley_status reduce_scatter(struct work *work)
{
    sley_status st = sley_reduce_scatter(work->comm, work->dst, work->src, work->count, SLEY_I32,
                                         SLEY_SUM, NULL);
    return is_sum(st, work, work->dst, own_block(work));
}

static sley_status alltoall(struct work *work)
{
    size_t counts[MAX_RANKS];
    for (int r = 0; r < work->size; r++)
        counts[r] = work->count;
    sley_status st = pick(work, 2) ? sley_alltoallv(work->comm, work->dst, counts, NULL, work->src,
                                                    counts, NULL, SLEY_I32, NULL)
                                   : sley_alltoall(work->comm, work->dst, work->src, work->count,
                                                   SLEY_I32, NULL);
    return is_from_all(st, work, work->dst, own_block(work));
}

static sley_status gather(struct work *work)
{
    sley_status st =
        sley_gather(work->comm, work->dst, work->src, work->count, SLEY_I32, work->root, NULL);
    return work->rank == work->root ? is_from_all(st, work, work->dst, 0) : st;
}

static sley_status scatter(struct work *work)
{
    sley_status st =
        sley_scatter(work->comm, work->dst, work->src, work->count, SLEY_I32, work->root, NULL);
    return is_copy(st, work, work->dst, work->root, own_block(work));
}

static sley_status barrier(struct work *work)
{
    return sley_barrier(work->comm, 0, NULL);
}

static sley_status barrier_among(struct work *work)
{
    const int members[MAX_RANKS] = {0, 1, 2, 3, 4, 5, 6, 7};
    return sley_barrier_among(work->comm, members, work->size, 0, NULL);
}

static int left_of(const struct work *work)
{
    return (work->rank + work->size - 1) % work->size;
}

static sley_status ring(struct work *work)
{
    CHECK_OK(sley_group_start());
    CHECK_OK(sley_send(work->comm, work->src, work->count, SLEY_I32, (work->rank + 1) % work->size,
                       1, NULL));
    CHECK_OK(sley_recv(work->comm, work->dst, work->count, SLEY_I32, left_of(work), 1, NULL));
    return is_copy(sley_group_end(), work, work->dst, left_of(work), 0);
}

static sley_status posts(struct work *work)
{
    sley_posted *sent = NULL;
    sley_posted *received = NULL;
    sley_status st =
        sley_post_recv(&received, work->comm, work->dst, work->count, SLEY_I32, left_of(work), 2);
    if (st == SLEY_OK)
        st = sley_post_send(&sent, work->comm, work->src, work->count, SLEY_I32,
                            (work->rank + 1) % work->size, 2);
    if (received)
        st = is_copy(sley_posted_wait(received, NULL, 0), work, work->dst, left_of(work), 0);
    if (sent)
        st = sley_posted_wait(sent, NULL, 0) == SLEY_OK ? st : sley_comm_status(work->comm);
    sley_posted_destroy(sent);
    sley_posted_destroy(received);
    return st == SLEY_OK && !sent ? sley_comm_status(work->comm) : st;
}

/* Run `use` on a window of signals, one for each rank, and then `blocks` blocks. */
static sley_status with_window(struct work *work, int blocks,
                               sley_status (*use)(struct work *, sley_window *, int32_t *))
{
    sley_window *window = NULL;
    size_t signals = MAX_RANKS * sizeof(int64_t);
    sley_status st = sley_window_create(&window, work->comm,
                                        signals + blocks * work->count * sizeof(int32_t), NULL);
    if (st != SLEY_OK)
        return st;
    st = use(work, window, (int32_t *)((char *)sley_window_data(window, work->rank) + signals));
    /* A signal wait that times out fails nothing by itself. */
    sley_status ended = sley_window_destroy(window);
    return ended != SLEY_OK ? ended : st;
}

static sley_status sum_in_window(struct work *work, sley_window *window, int32_t *blocks)
{
    (void)window;
    fill(work, blocks, work->count);
    sley_status st = sum_into(work, blocks + work->count, blocks);
    memset(blocks, 0x55, 2 * work->count * sizeof *blocks);
    return st;
}

static sley_status window_allreduce(struct work *work)
{
    return with_window(work, 2, sum_in_window);
}

/* Each rank puts its block to all, and adds it to their last ones. */
static sley_status put_to_all(struct work *work, sley_window *window, int32_t *blocks)
{
    int64_t *signals = sley_window_data(window, work->rank);
    int64_t count = (int64_t)work->count;
    sley_tensor src = sley_vector(work->src, SLEY_I32, count);
    sley_tensor own = sley_vector(blocks + own_block(work), SLEY_I32, count);
    sley_tensor sum = sley_vector(blocks + work->size * count, SLEY_I32, count);
    sley_status st = SLEY_OK;
    for (int r = 0; st == SLEY_OK && r < work->size; r++) {
        st = sley_put_add(window, &sum, &src, r, NULL);
        if (st == SLEY_OK)
            st = sley_put_signal(window, &own, &src, &signals[work->rank], SLEY_SIGNAL_SET, 1, r,
                                 NULL);
    }
    for (int r = 0; st == SLEY_OK && r < work->size; r++)
        st = sley_signal_wait(window, &signals[r], SLEY_EQ, 1, r, 0, NULL);
    is_sum(is_from_all(st, work, blocks, 0), work, sum.data, 0);
    if (st == SLEY_OK)
        st = barrier(work);
    sley_tensor dst = sley_vector(work->dst, SLEY_I32, count);
    if (st == SLEY_OK)
        st = sley_get(window, &dst, &sum, work->root, NULL);
    return is_sum(st, work, work->dst, 0);
}

static sley_status one_sided(struct work *work)
{
    return with_window(work, work->size + 1, put_to_all);
}

#define GMM_K 8
#define GMM_N 64

/* Two groups. Each rank's weights pick column (n % K) of its x, so the sums are exact. */
static sley_status gmm(struct work *work)
{
    int64_t rows = (int64_t)work->count / GMM_N + 2;
    float weights[GMM_K * GMM_N];
    float *x = calloc(rows, GMM_K * sizeof *x);
    float *y = calloc(rows, GMM_N * sizeof *y);
    CHECK(x && y);
    for (int i = 0; i < GMM_K * GMM_N; i++)
        weights[i] = i % GMM_K == i / GMM_N;
    for (int64_t i = 0; i < rows * GMM_K; i++)
        x[i] = (float)value(work, work->rank, i);
    sley_tensor weight = sley_matrix(weights, SLEY_F32, GMM_K, GMM_N);
    bool scatters = pick(work, 2);
    sley_gmm_desc desc = {.size = sizeof desc,
                          .groups = 2,
                          .weight = (sley_tensor[]){weight, weight},
                          .collective = scatters ? SLEY_GMM_REDUCE_SCATTER : SLEY_GMM_ALLREDUCE};
    int64_t share = rows / work->size;
    int64_t extra = rows % work->size;
    int64_t first = scatters ? work->rank * share + (work->rank < extra ? work->rank : extra) : 0;
    int64_t kept = scatters ? share + (work->rank < extra) : rows;
    sley_tensor x_view = sley_matrix(x, SLEY_F32, rows, GMM_K);
    sley_tensor y_view = sley_matrix(y, SLEY_F32, kept, GMM_N);
    sley_tensor counts = sley_vector((int64_t[]){1, rows - 1}, SLEY_I64, 2);
    sley_gmm_plan *plan = NULL;
    sley_status st = sley_gmm_plan_create(&plan, work->comm, &desc);
    if (st == SLEY_OK)
        st = sley_gmm_run(
            plan, &(sley_gmm_args){sizeof(sley_gmm_args), &y_view, 1, &x_view, 1, .rows = &counts},
            NULL);
    for (int64_t i = 0; st == SLEY_OK && i < kept * GMM_N; i++) {
        int32_t sum = 0;
        for (int r = 0; r < work->size; r++)
            sum += value(work, r, (first + i / GMM_N) * GMM_K + i % GMM_K);
        CHECK(y[i] == (float)sum);
    }
    sley_gmm_plan_destroy(plan);
    free(x);
    free(y);
    return st;
}

#define MOE_WIDTH 16
#define MOE_CHOICES 2

/* The experts return their rows as they are, so each token comes back doubled. */
static sley_status moe(struct work *work)
{
    int64_t tokens = (int64_t)work->count / 64 + 1;
    int64_t capacity = tokens * MOE_CHOICES * work->size;
    float *x = calloc(2 * tokens + capacity, MOE_WIDTH * sizeof *x);
    int32_t *ids = calloc(tokens, MOE_CHOICES * sizeof *ids);
    CHECK(x && ids);
    float *y = x + tokens * MOE_WIDTH;
    for (int64_t i = 0; i < tokens * MOE_WIDTH; i++)
        x[i] = (float)value(work, work->rank, i);
    for (int64_t i = 0; i < tokens * MOE_CHOICES; i++)
        ids[i] = (int32_t)((i + work->rank) % (2 * work->size));
    sley_tensor x_view = sley_matrix(x, SLEY_F32, tokens, MOE_WIDTH);
    sley_tensor y_view = sley_matrix(y, SLEY_F32, tokens, MOE_WIDTH);
    sley_tensor rows = sley_matrix(y + tokens * MOE_WIDTH, SLEY_F32, capacity, MOE_WIDTH);
    sley_tensor choices = sley_matrix(ids, SLEY_I32, tokens, MOE_CHOICES);
    sley_moe *layer = NULL;
    sley_moe_route *route = NULL;
    CHECK_OK(sley_moe_create(&layer, work->comm,
                             &(sley_moe_desc){sizeof(sley_moe_desc), .experts = 2 * work->size}));
    CHECK_OK(sley_moe_route_create(&route, layer));
    sley_moe_dispatch_args out = {sizeof out, .rows = &rows, .x = &x_view, .ids = &choices};
    sley_moe_combine_args back = {sizeof back, .y = &y_view, .rows = &rows};
    sley_status st = sley_moe_dispatch(route, &out, NULL);
    if (st == SLEY_OK)
        st = sley_moe_combine(route, &back, NULL);
    for (int64_t i = 0; st == SLEY_OK && i < tokens * MOE_WIDTH; i++)
        CHECK(y[i] == MOE_CHOICES * x[i]);
    sley_moe_route_destroy(route);
    sley_moe_destroy(layer);
    free(x);
    free(ids);
    return st;
}

static sley_status split(struct work *work)
{
    sley_comm *child = NULL;
    int colors = 1 + pick(work, 2);
    sley_status st = sley_comm_split(&child, work->comm, work->rank % colors, 0, NULL);
    CHECK(st != SLEY_OK || sley_comm_rank(child) == work->rank / colors);
    sley_comm_destroy(child);
    return st;
}

static const struct kind {
    const char *name;
    sley_status (*run)(struct work *work);
    size_t count; /* or 0 for any */
} kinds[] = {
    {"allreduce", allreduce, 0},
    {"allreduce in windows", window_allreduce, 0},
    {"allreduce on a stream", on_stream, 0},
    {"reduce", reduce, 0},
    {"broadcast", broadcast, 0},
    {"allgather", allgather, 0},
    {"reduce_scatter", reduce_scatter, 0},
    {"alltoall", alltoall, 0},
    {"gather", gather, 0},
    {"scatter", scatter, 0},
    {"barrier", barrier, 1},
    {"barrier_among", barrier_among, 1},
    {"send and receive", ring, 0},
    {"long send and receive", ring, PULLED},
    {"posts", posts, 0},
    {"one-sided", one_sided, 0},
    {"fused matmul", gmm, 0},
    {"dispatch and combine", moe, 0},
    {"split", split, 1},
};

int work_kinds(void)
{
    return sizeof kinds / sizeof *kinds;
}

static const struct kind *kind_of(uint64_t seed)
{
    return &kinds[seed % work_kinds()];
}

const char *work_name(uint64_t seed)
{
    return kind_of(seed)->name;
}

bool work_blames_widely(uint64_t seed)
{
    return kind_of(seed)->run == barrier_among;
}

sley_status work_run(sley_comm *comm, uint64_t seed)
{
    const struct kind *kind = kind_of(seed);
    struct work work = {comm, sley_comm_rank(comm), sley_comm_size(comm), .random = seed};
    work.salt = 1 + pick(&work, 1000);
    work.root = pick(&work, work.size);
    work.count = kind->count ? kind->count : 1 + (size_t)pick(&work, 2 << pick(&work, 16));
    size_t total = work.count * (kind->count ? 1 : work.size);
    work.src = malloc(total * sizeof *work.src);
    work.dst = calloc(total, sizeof *work.dst);
    CHECK(work.src && work.dst);
    fill(&work, work.src, total);
    sley_status st = kind->run(&work);
    /* A peer that wakes and reads this must not take it for its result. */
    explicit_bzero(work.src, total * sizeof *work.src);
    free(work.src);
    free(work.dst);
    return st;
}
