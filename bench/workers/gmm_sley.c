/* Sley's grouped matmul: "allreduce|local|unfused packed|kn|nk PROBLEM". */
#include "gmm_problem.h"
#include "sley_main.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct copy {
    sley_weights *packed;
    sley_gmm_plan *plan;
};

struct gmm_task {
    struct task task;
    struct problem problem;
    sley_tensor x, y, rows;
    sley_tensor sums;  /* in fp32, if the allreduce is a call of its own */
    uint16_t *weights; /* every copy if they are used in place, or else the one that was packed */
    struct copy *copies;
    int64_t next;
};

static void run(struct task *task)
{
    struct gmm_task *gmm = (struct gmm_task *)task;
    sley_tensor *sums = &gmm->sums;
    sley_gmm_args args = {sizeof args, sums->data ? sums : &gmm->y, 1, &gmm->x,
                          1,           .rows = &gmm->rows};
    must(sley_gmm_run(gmm->copies[gmm->next].plan, &args, NULL));
    gmm->next = (gmm->next + 1) % gmm->problem.copies;
    if (!sums->data)
        return;
    size_t count = (size_t)(sums->shape[0] * sums->shape[1]);
    must(sley_allreduce(world, sums->data, sums->data, count, SLEY_F32, SLEY_SUM, NULL));
    must(sley_convert(gmm->y.data, gmm->y.dtype, sums->data, SLEY_F32, count));
}

static double value(const struct task *task, size_t index)
{
    const sley_tensor *y = &((const struct gmm_task *)task)->y;
    double element;
    must(sley_convert(&element, SLEY_F64, (const uint16_t *)y->data + index, y->dtype, 1));
    return element;
}

static void destroy(struct task *task)
{
    struct gmm_task *gmm = (struct gmm_task *)task;
    for (int64_t c = 0; c < gmm->problem.copies; c++) {
        sley_gmm_plan_destroy(gmm->copies[c].plan);
        sley_weights_destroy(gmm->copies[c].packed);
    }
    free(gmm->copies);
    free(gmm->weights);
    free(gmm->x.data);
    free(gmm->y.data);
    free(gmm->sums.data);
}

static double bits_a_weight(const struct gmm_task *gmm, const sley_weights *packed)
{
    const struct problem *problem = &gmm->problem;
    const int64_t count = problem->groups * problem->k * problem->n;
    return packed ? 8 * (double)sley_weights_bytes(packed) / (double)count : 16;
}

static void make_plans(struct gmm_task *gmm, sley_gmm_collective collective, const char *layout)
{
    const struct problem *problem = &gmm->problem;
    const int64_t k = problem->k, n = problem->n, count = problem->groups * k * n;
    const sley_dtype dtype = gmm->x.dtype;
    const bool packed = strcmp(layout, "packed") == 0, nk = strcmp(layout, "nk") == 0;
    const size_t bytes = (size_t)count * sizeof *gmm->weights;
    gmm->weights = worker_alloc(packed ? bytes : (size_t)problem->copies * bytes);
    struct layout stored = {.element = problem->element, .strides = {nk ? 1 : n, nk ? k : 1}};
    for (int g = 0; g < problem->groups; g++)
        problem_load_weights(problem, gmm->weights + g * k * n, &stored, g);

    gmm->copies = worker_alloc(2 * (size_t)problem->copies * sizeof *gmm->copies);
    for (int64_t c = 0; c < problem->copies; c++) {
        const uint16_t *data = gmm->weights;
        if (c > 0 && !packed)
            data = memcpy(gmm->weights + c * count, gmm->weights, bytes);
        sley_tensor views[MAX_GROUPS];
        for (int g = 0; g < problem->groups; g++)
            views[g] = nk ? sley_transposed(sley_matrix(data + g * k * n, dtype, n, k))
                          : sley_matrix(data + g * k * n, dtype, k, n);
        struct copy *copy = &gmm->copies[c];
        if (packed)
            must(sley_weights_pack(&copy->packed, views, problem->groups, NULL));
        /* The driver counted copies of 16 bits a weight; of 12, it takes a third more. */
        if (c == 0 && sley_weights_format_of(copy->packed) == SLEY_WEIGHTS_LOSSLESS)
            gmm->problem.copies += (problem->copies + 2) / 3;
        sley_gmm_desc desc = {.size = sizeof desc,
                              .groups = problem->groups,
                              .weight = packed ? NULL : views,
                              .packed = copy->packed,
                              .collective = collective};
        must(sley_gmm_plan_create(&copy->plan, world, &desc));
    }
}

struct task *task_prepare(char **words)
{
    const char *form = next_word(&words);
    const char *layout = next_word(&words);
    struct gmm_task *gmm = worker_alloc(sizeof *gmm);
    gmm->task = (struct task){.run = run, .value = value, .destroy = destroy};
    gmm->problem = problem_parse(words);

    const struct problem *problem = &gmm->problem;
    const int64_t m = problem->total_rows, k = problem->k, n = problem->n;
    sley_dtype dtype = problem->element == BF16 ? SLEY_BF16 : SLEY_F16;
    gmm->x = sley_matrix(worker_alloc((size_t)(m * k) * sizeof(uint16_t)), dtype, m, k);
    struct layout row_major = {.element = problem->element, .strides = {k, 1}};
    problem_load_x(problem, gmm->x.data, &row_major, 0, m);
    gmm->y = sley_matrix(worker_alloc((size_t)(m * n) * sizeof(uint16_t)), dtype, m, n);
    gmm->rows = sley_vector(problem->rows, SLEY_I64, problem->groups);
    if (strcmp(form, "unfused") == 0)
        gmm->sums = sley_matrix(worker_alloc((size_t)(m * n) * sizeof(float)), SLEY_F32, m, n);
    make_plans(gmm, strcmp(form, "allreduce") == 0 ? SLEY_GMM_ALLREDUCE : SLEY_GMM_LOCAL, layout);

    const char *kernels;
    must(sley_kernel_name(&kernels));
    const sley_weights *packed = gmm->copies[0].packed;
    bool lossless = sley_weights_format_of(packed) == SLEY_WEIGHTS_LOSSLESS;
    snprintf(gmm->task.note, sizeof gmm->task.note, "%s %s %.2f", kernels,
             lossless ? "lossless" : "plain", bits_a_weight(gmm, packed));
    return &gmm->task;
}
