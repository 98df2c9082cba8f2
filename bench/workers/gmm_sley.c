/* Sley's grouped matmul: "allreduce|local packed|kn|nk PROBLEM". */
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
    uint16_t *weights; /* every copy, if they are used in place */
    struct copy *copies;
    int64_t next;
};

static void run(struct task *task)
{
    struct gmm_task *gmm = (struct gmm_task *)task;
    sley_gmm_args args = {sizeof args, &gmm->y, 1, &gmm->x, 1, &gmm->rows};
    must(sley_gmm_run(gmm->copies[gmm->next].plan, &args, NULL));
    gmm->next = (gmm->next + 1) % gmm->problem.copies;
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
}

/* Frees `values`. */
static uint16_t *narrowed(float *values, int64_t count, sley_dtype dtype)
{
    uint16_t *narrow = worker_alloc((size_t)count * sizeof *narrow);
    must(sley_convert(narrow, dtype, values, SLEY_F32, (size_t)count));
    free(values);
    return narrow;
}

/* From [groups,K,N] to [groups,N,K], in bands of rows that stay in the cache. Frees `kn`. */
static uint16_t *transposed(uint16_t *kn, const struct problem *problem)
{
    const int64_t k = problem->k, n = problem->n, band = 16;
    uint16_t *nk = worker_alloc((size_t)(problem->groups * k * n) * sizeof *nk);
    for (int64_t start = 0; start < problem->groups * k * n; start += k * n)
        for (int64_t first = 0; first < k; first += band)
            for (int64_t j = 0; j < n; j++)
                for (int64_t i = first; i < first + band && i < k; i++)
                    nk[start + j * k + i] = kn[start + i * n + j];
    free(kn);
    return nk;
}

static void make_plans(struct gmm_task *gmm, sley_gmm_collective collective, const char *layout)
{
    const struct problem *problem = &gmm->problem;
    const int64_t k = problem->k, n = problem->n, count = problem->groups * k * n;
    const sley_dtype dtype = gmm->x.dtype;
    const bool packed = strcmp(layout, "packed") == 0, nk = strcmp(layout, "nk") == 0;
    uint16_t *source = narrowed(problem_weights(problem), count, dtype);
    if (nk)
        source = transposed(source, problem);
    if (!packed)
        gmm->weights = worker_alloc((size_t)(problem->copies * count) * sizeof *source);

    gmm->copies = worker_alloc((size_t)problem->copies * sizeof *gmm->copies);
    for (int64_t c = 0; c < problem->copies; c++) {
        const uint16_t *data =
            packed ? source
                   : memcpy(gmm->weights + c * count, source, (size_t)count * sizeof *source);
        sley_tensor views[MAX_GROUPS];
        for (int g = 0; g < problem->groups; g++)
            views[g] = nk ? sley_transposed(sley_matrix(data + g * k * n, dtype, n, k))
                          : sley_matrix(data + g * k * n, dtype, k, n);
        struct copy *copy = &gmm->copies[c];
        if (packed)
            must(sley_weights_pack(&copy->packed, views, problem->groups, NULL));
        sley_gmm_desc desc = {.size = sizeof desc,
                              .groups = problem->groups,
                              .weight = packed ? NULL : views,
                              .packed = copy->packed,
                              .collective = collective};
        must(sley_gmm_plan_create(&copy->plan, world, &desc));
    }
    free(source);
}

struct task *task_prepare(char **words)
{
    bool local = strcmp(next_word(&words), "local") == 0;
    const char *layout = next_word(&words);
    struct gmm_task *gmm = worker_alloc(sizeof *gmm);
    gmm->task = (struct task){.run = run, .value = value, .destroy = destroy};
    gmm->problem = problem_parse(words);

    const struct problem *problem = &gmm->problem;
    const int64_t m = problem->total_rows, k = problem->k, n = problem->n;
    sley_dtype dtype = problem->bf16 ? SLEY_BF16 : SLEY_F16;
    gmm->x = sley_matrix(narrowed(problem_x(problem), m * k, dtype), dtype, m, k);
    gmm->y = sley_matrix(worker_alloc((size_t)(m * n) * sizeof(uint16_t)), dtype, m, n);
    gmm->rows = sley_vector(problem->rows, SLEY_I64, problem->groups);
    make_plans(gmm, local ? SLEY_GMM_LOCAL : SLEY_GMM_ALLREDUCE, layout);

    const char *kernels;
    must(sley_kernel_name(&kernels));
    snprintf(gmm->task.note, sizeof gmm->task.note, "%s", kernels);
    return &gmm->task;
}
