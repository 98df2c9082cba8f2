/* The fused operator in bf16, beside cuBLAS and then an allreduce. The shapes are those of
 * bench/run and a large prefill, and the weights lie as [N,K], which suits cuBLAS best. */
#include "bench.h"

#include <math.h>
#include <stdio.h>

#define MAX_GROUPS 32
#define PATTERN 8
#define ROTATION_BYTES (256 << 20) /* of weights, so that none stay in the cache */

static const struct shape {
    const char *name;
    int groups, k, n;
    int rows[PATTERN]; /* which repeat */
} shapes[] = {
    {"small", 2, 128, 256, {256, 1024}},
    {"dense-decode", 1, 7168, 4096, {1}},
    {"moe-decode", 32, 384, 2048, {1, 2, 0, 1, 3, 1, 4, 1}},
    {"moe-batch", 32, 384, 2048, {16, 8, 24, 12, 20, 10, 30, 8}},
    {"moe-prefill", 8, 704, 2048, {96, 160, 128, 64, 192, 128, 112, 144}},
    {"dense-prefill", 1, 3072, 1408, {1024}},
    {"large-prefill", 1, 7168, 4096, {4096}},
};

struct problem {
    const struct shape *shape;
    int copies; /* of the weights */
    int32_t rows[MAX_GROUPS];
    int64_t total;
    uint16_t *x, *weights, *ours, *theirs;
    sley_gmm_plan *plans[CALLS];

    /* For cuBLAS, of the groups that have rows. */
    int used, used_rows[MAX_GROUPS];
    struct pointers {
        void *x[MAX_GROUPS], *y[MAX_GROUPS], *weight[CALLS][MAX_GROUPS];
    } host, *device;
};

static sley_tensor on_gpu(const struct rank *self, const void *data, int64_t rows, int64_t cols)
{
    sley_tensor view = sley_matrix(data, SLEY_BF16, rows, cols);
    view.memory = SLEY_MEMORY_CUDA;
    view.device = self->device;
    return view;
}

static void fused(const struct rank *self, const void *arg, int call)
{
    const struct problem *problem = arg;
    sley_tensor x = on_gpu(self, problem->x, problem->total, problem->shape->k);
    sley_tensor y = on_gpu(self, problem->ours, problem->total, problem->shape->n);
    sley_tensor rows = sley_vector(problem->rows, SLEY_I32, problem->shape->groups);
    sley_gmm_args args = {sizeof args, &y, 1, &x, 1, .rows = &rows};
    MUST(sley_gmm_run(problem->plans[call % problem->copies], &args, self->stream));
}

static void multiply_each(const struct rank *self, const struct problem *problem, int call)
{
    const struct shape *shape = problem->shape;
    for (int g = 0; g < problem->used; g++)
        MUST(cublasGemmEx(self->blas, CUBLAS_OP_T, CUBLAS_OP_N, shape->n, problem->used_rows[g],
                          shape->k, &(float){1}, problem->host.weight[call % problem->copies][g],
                          CUDA_R_16BF, shape->k, problem->host.x[g], CUDA_R_16BF, shape->k,
                          &(float){0}, problem->host.y[g], CUDA_R_16BF, shape->n,
                          CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
}

static cublasStatus_t multiply_grouped(const struct rank *self, const struct problem *problem,
                                       int call)
{
#if CUBLAS_VERSION >= 120500
    cublasOperation_t turned[MAX_GROUPS];
    cublasOperation_t plain[MAX_GROUPS];
    int n[MAX_GROUPS];
    int k[MAX_GROUPS];
    int sizes[MAX_GROUPS];
    float ones[MAX_GROUPS];
    float zeros[MAX_GROUPS] = {0};
    for (int g = 0; g < problem->used; g++) {
        turned[g] = CUBLAS_OP_T;
        plain[g] = CUBLAS_OP_N;
        n[g] = problem->shape->n;
        k[g] = problem->shape->k;
        sizes[g] = 1;
        ones[g] = 1;
    }
    struct pointers *device = problem->device;
    return cublasGemmGroupedBatchedEx(self->blas, turned, plain, n, problem->used_rows, k, ones,
                                      (const void *const *)device->weight[call % problem->copies],
                                      CUDA_R_16BF, k, (const void *const *)device->x, CUDA_R_16BF,
                                      k, zeros, device->y, CUDA_R_16BF, n, problem->used, sizes,
                                      CUBLAS_COMPUTE_32F);
#else
    (void)self, (void)problem, (void)call;
    return CUBLAS_STATUS_NOT_SUPPORTED;
#endif
}

static void sum_theirs(const struct rank *self, const struct problem *problem)
{
    peer_allreduce(self, problem->theirs, problem->theirs, problem->total * problem->shape->n);
}

static void looped(const struct rank *self, const void *problem, int call)
{
    multiply_each(self, problem, call);
    sum_theirs(self, problem);
}

static void grouped(const struct rank *self, const void *problem, int call)
{
    MUST(multiply_grouped(self, problem, call));
    sum_theirs(self, problem);
}

static void plan(struct problem *problem, const struct rank *self, int copy)
{
    const struct shape *shape = problem->shape;
    sley_tensor views[MAX_GROUPS];
    int64_t first = 0;
    problem->used = 0;
    for (int g = 0; g < shape->groups; first += problem->rows[g++]) {
        uint16_t *weight =
            problem->weights + (int64_t)(copy * shape->groups + g) * shape->n * shape->k;
        views[g] = sley_transposed(on_gpu(self, weight, shape->n, shape->k));
        if (problem->rows[g] == 0)
            continue;
        problem->host.x[problem->used] = problem->x + first * shape->k;
        problem->host.y[problem->used] = problem->theirs + first * shape->n;
        problem->host.weight[copy][problem->used] = weight;
        problem->used_rows[problem->used++] = problem->rows[g];
    }
    sley_gmm_desc desc = {sizeof desc, shape->groups, .weight = views};
    MUST(sley_gmm_plan_create(&problem->plans[copy], self->comm, &desc));
}

static void pose(struct problem *problem, struct rank *self, const struct shape *shape)
{
    *problem = (struct problem){.shape = shape};
    for (int g = 0; g < shape->groups; g++)
        problem->total += problem->rows[g] = shape->rows[g % PATTERN];
    size_t weights = (size_t)shape->groups * shape->k * shape->n;
    size_t copies = ROTATION_BYTES / (2 * weights) + 1;
    problem->copies = copies < CALLS ? (int)copies : CALLS;
    self->used = 0;
    problem->x = take_random(self, problem->total * shape->k);
    problem->weights = take_random(self, problem->copies * weights);
    problem->ours = take_random(self, problem->total * shape->n);
    problem->theirs = take_random(self, problem->total * shape->n);
    problem->device = take(self, sizeof problem->host);
    for (int copy = 0; copy < problem->copies; copy++)
        plan(problem, self, copy);
    MUST(sley_cuda_copy(problem->device, &problem->host, sizeof problem->host, self->stream));
}

static double bench_shape(struct rank *self, const struct shape *shape)
{
    struct problem problem;
    pose(&problem, self, shape);
    /* cuBLAS loads its kernels before any rank has one that waits. */
    multiply_each(self, &problem, 0);
    bool has_grouped = shape->groups > 1 && !multiply_grouped(self, &problem, 0);
    meet(self);
    struct contender contenders[] = {{fused, true, 0}, {looped, true, 0}, {grouped, false, NAN}};
    int count = has_grouped ? 3 : 2;
    fused(self, &problem, 0);
    meet(self);
    for (int i = 1; i < count; i++) {
        contenders[i].run(self, &problem, 0);
        must_agree(self, problem.ours, problem.theirs, problem.total * shape->n);
    }
    measure(self, contenders, count, &problem);
    double speedup =
        fmin(contenders[1].microseconds, contenders[2].microseconds) / contenders[0].microseconds;
    if (self->rank == 0)
        printf("%-14s %10.1f %10.1f %10.1f %8.2f\n", shape->name, contenders[0].microseconds,
               contenders[1].microseconds, contenders[2].microseconds, speedup);
    for (int copy = 0; copy < problem.copies; copy++)
        sley_gmm_plan_destroy(problem.plans[copy]);
    return speedup;
}

void bench_gmm(struct rank *self)
{
    const size_t count = sizeof shapes / sizeof *shapes;
    double logs = 0;
    if (self->rank == 0)
        printf("\nGrouped matmul and allreduce, bf16, beside cuBLAS and then %s\n"
               "%-14s %10s %10s %10s %8s\n",
               self->nccl ? "NCCL" : "Sley's own allreduce, for want of NCCL", "shape", "Sley us",
               "loop us", "grouped us", "speedup");
    for (size_t i = 0; i < count; i++)
        logs += log(bench_shape(self, &shapes[i]));
    if (self->rank == 0)
        printf("Geometric mean: %.2f (the goal is 1.2)\n", exp(logs / (double)count));
}
