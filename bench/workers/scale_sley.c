/* An operator on inputs that are all 1: "OPERATOR GROUPS ROWS K N", where ROWS are a group's, or
 * "moe EXPERTS TOKENS TOP_K HIDDEN". A process prepares one task.
 *
 * Its values are the last element of the result over the exact one, the process's peak resident
 * bytes, and how many of those came after the operands were filled. */
#include "sley_main.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define RANKS 2
#define BF16_ONE 0x3f80

struct scale_task {
    struct task task;
    sley_tensor x, y, counts;
    double exact, operand_bytes;

    int64_t groups;
    sley_tensor weights[SLEY_MAX_GROUPS];
    sley_weights *packed;
    sley_gmm_plan *plan;
    const sley_norm *norm;

    sley_tensor ids, rows;
    sley_moe_route *route;
};

static const sley_norm plain_norm = {.size = sizeof plain_norm};

/* getrusage() would count the driver, which this process was before its exec. */
static double peak_bytes(void)
{
    char text[4096] = {0};
    FILE *status = fopen("/proc/self/status", "r");
    const char *line =
        status && fread(text, 1, sizeof text - 1, status) > 0 ? strstr(text, "VmHWM:") : NULL;
    if (!line)
        worker_fail("cannot read the peak memory in /proc/self/status");
    fclose(status);
    return 1024 * strtod(line + strlen("VmHWM:"), NULL);
}

static sley_tensor ones(int64_t rows, int64_t cols)
{
    uint16_t *data = worker_alloc((size_t)(rows * cols) * sizeof *data);
    for (int64_t i = 0; i < rows * cols; i++)
        data[i] = BF16_ONE;
    return sley_matrix(data, SLEY_BF16, rows, cols);
}

static sley_tensor zeros(sley_dtype dtype, int64_t rows, int64_t cols)
{
    return sley_matrix(worker_alloc((size_t)(rows * cols) * sley_dtype_size(dtype)), dtype, rows,
                       cols);
}

static void multiply(struct task *task)
{
    struct scale_task *self = (struct scale_task *)task;
    sley_gmm_args args = {sizeof args, &self->y, 1, &self->x, 1, .norm = self->norm};
    args.rows = self->groups > 1 ? &self->counts : NULL;
    must(sley_gmm_run(self->plan, &args, NULL));
}

static void make_plan(struct scale_task *self, sley_gmm_collective collective, bool gated)
{
    sley_weights_options options = {.size = sizeof options, .up = gated ? self->weights : NULL};
    must(sley_weights_pack(&self->packed, self->weights, self->groups, &options));
    sley_gmm_desc desc = {.size = sizeof desc,
                          .groups = self->groups,
                          .packed = self->packed,
                          .collective = collective,
                          .activation = gated ? SLEY_ACTIVATION_SWIGLU : SLEY_ACTIVATION_NONE};
    must(sley_gmm_plan_create(&self->plan, world, &desc));
}

static void pack(struct task *task)
{
    struct scale_task *self = (struct scale_task *)task;
    sley_gmm_plan_destroy(self->plan);
    sley_weights_destroy(self->packed);
    make_plan(self, SLEY_GMM_LOCAL, false);
}

static void allreduce_norm(struct task *task)
{
    struct scale_task *self = (struct scale_task *)task;
    must(sley_allreduce_norm(world, &self->y, &self->x, &plain_norm, NULL));
}

static void dispatch_and_combine(struct task *task)
{
    struct scale_task *self = (struct scale_task *)task;
    sley_moe_dispatch_args dispatch = {.size = sizeof dispatch,
                                       .rows = &self->rows,
                                       .counts = &self->counts,
                                       .x = &self->x,
                                       .ids = &self->ids};
    sley_moe_combine_args combine = {.size = sizeof combine, .y = &self->y, .rows = &self->rows};
    must(sley_moe_dispatch(self->route, &dispatch, NULL));
    must(sley_moe_combine(self->route, &combine, NULL));
}

static double value(const struct task *task, size_t index)
{
    const struct scale_task *self = (const struct scale_task *)task;
    if (index > 0)
        return peak_bytes() - (index == 1 ? 0 : self->operand_bytes);
    if (task->run == pack)
        multiply((struct task *)task);
    const uint16_t *end = (const uint16_t *)self->y.data + self->y.shape[0] * self->y.shape[1];
    double last;
    must(sley_convert(&last, SLEY_F64, end - 1, SLEY_BF16, 1));
    return last / self->exact;
}

static void prepare_matmul(struct scale_task *self, const char *name, const int64_t sizes[4])
{
    const int64_t groups = sizes[0], rows = groups * sizes[1], k = sizes[2], n = sizes[3];
    const bool packs = strncmp(name, "pack", 4) == 0, gated = strcmp(name, "swiglu") == 0;
    const bool gathers = strcmp(name, "allgather") == 0;
    const bool scatters = strcmp(name, "reduce-scatter") == 0;
    self->groups = groups;
    self->x = ones(gathers ? rows / RANKS : rows, k);
    self->y = zeros(SLEY_BF16, scatters ? rows / RANKS : rows, n);
    int64_t *counts = worker_alloc((size_t)groups * sizeof *counts);
    self->counts = sley_vector(counts, SLEY_I64, groups);
    for (int64_t g = 0; g < groups; g++) {
        counts[g] = sizes[1];
        self->weights[g] = strcmp(name, "pack-nk") == 0 ? sley_transposed(ones(n, k)) : ones(k, n);
    }
    self->operand_bytes = peak_bytes();

    sley_gmm_collective collective = scatters ? SLEY_GMM_REDUCE_SCATTER : SLEY_GMM_ALLREDUCE;
    self->exact = (double)(RANKS * k);
    if (packs || gated || gathers) {
        collective = gathers ? SLEY_GMM_ALLGATHER : SLEY_GMM_LOCAL;
        self->exact = (double)(gated ? k * k : k);
    } else if (strcmp(name, "matmul-norm") == 0) {
        self->norm = &plain_norm;
        self->exact = 1;
    }
    make_plan(self, collective, gated);
    self->task.run = packs ? pack : multiply;
}

static void prepare_norm(struct scale_task *self, int64_t rows, int64_t n)
{
    self->x = ones(rows, n);
    self->y = zeros(SLEY_BF16, rows, n);
    self->operand_bytes = peak_bytes();
    self->exact = 1;
    self->task.run = allreduce_norm;
}

/* A token's choices go to the two ranks in turn, so each gets as many rows as it sends. */
static void prepare_moe(struct scale_task *self, const int64_t sizes[4])
{
    const int64_t local = sizes[0] / RANKS, tokens = sizes[1], top_k = sizes[2], hidden = sizes[3];
    self->x = ones(tokens, hidden);
    self->y = zeros(SLEY_BF16, tokens, hidden);
    self->rows = zeros(SLEY_BF16, tokens * top_k, hidden);
    self->counts = sley_vector(worker_alloc((size_t)local * sizeof(int32_t)), SLEY_I32, local);
    self->ids = zeros(SLEY_I64, tokens, top_k);
    for (int64_t i = 0; i < tokens * top_k; i++)
        ((int64_t *)self->ids.data)[i] = i % RANKS * local + i / RANKS % local;
    self->operand_bytes = peak_bytes();

    sley_moe *moe;
    must(
        sley_moe_create(&moe, world, &(sley_moe_desc){sizeof(sley_moe_desc), .experts = sizes[0]}));
    must(sley_moe_route_create(&self->route, moe));
    sley_moe_destroy(moe);
    self->exact = (double)top_k;
    self->task.run = dispatch_and_combine;
}

struct task *task_prepare(char **words)
{
    const char *name = next_word(&words);
    int64_t sizes[4];
    for (int i = 0; i < 4; i++)
        sizes[i] = next_number(&words);
    struct scale_task *self = worker_alloc(sizeof *self);
    self->task.value = value;
    if (strcmp(name, "moe") == 0)
        prepare_moe(self, sizes);
    else if (strcmp(name, "allreduce-norm") == 0)
        prepare_norm(self, sizes[1], sizes[3]);
    else
        prepare_matmul(self, name, sizes);
    return &self->task;
}
