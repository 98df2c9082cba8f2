/* Words: the problem, and then "sley", or "copy" for a plain copy of the rows, there and back. */
#include "moe_problem.h"
#include "sley_main.h"

#include <stdlib.h>
#include <string.h>

struct moe_task {
    struct moe_problem problem;
    sley_moe_route *route;
    int32_t *counts;
    void *copy;
};

static void run(struct task *task)
{
    const struct moe_task *self = (struct moe_task *)task;
    const struct moe_problem *p = &self->problem;
    sley_tensor x = sley_matrix(p->x, SLEY_BF16, p->tokens, p->hidden);
    sley_tensor y = sley_matrix(p->y, SLEY_BF16, p->tokens, p->hidden);
    sley_tensor rows = sley_matrix(p->rows, SLEY_BF16, p->row_count, p->hidden);
    sley_tensor ids = sley_matrix(p->ids, SLEY_I32, p->tokens, p->top_k);
    sley_tensor weights = sley_matrix(p->weights, SLEY_F32, p->tokens, p->top_k);
    sley_tensor counts = sley_vector(self->counts, SLEY_I32, p->experts / 2);
    sley_moe_dispatch_args dispatch = {
        .size = sizeof dispatch, .rows = &rows, .counts = &counts, .x = &x, .ids = &ids};
    sley_moe_combine_args combine = {
        .size = sizeof combine, .y = &y, .rows = &rows, .weights = &weights};
    must(sley_moe_dispatch(self->route, &dispatch, NULL));
    must(sley_moe_combine(self->route, &combine, NULL));
}

static size_t rows_bytes(const struct moe_problem *problem)
{
    return (size_t)(problem->row_count * problem->hidden) * sizeof *problem->rows;
}

static void copy(struct task *task)
{
    const struct moe_task *self = (struct moe_task *)task;
    memcpy(self->copy, self->problem.rows, rows_bytes(&self->problem));
    memcpy(self->problem.rows, self->copy, rows_bytes(&self->problem));
}

static void destroy(struct task *task)
{
    struct moe_task *self = (struct moe_task *)task;
    sley_moe_route_destroy(self->route);
    free(self->counts);
    free(self->copy);
    moe_problem_free(&self->problem);
}

struct task *task_prepare(char **words)
{
    struct moe_task *self = worker_alloc(sizeof *self);
    struct task *task = &self->problem.task;
    moe_problem_read(&self->problem, &words);
    task->destroy = destroy;
    if (strcmp(next_word(&words), "copy") == 0) {
        self->copy = worker_alloc(rows_bytes(&self->problem));
        task->run = copy;
        return task;
    }
    sley_moe *moe;
    sley_moe_desc desc = {.size = sizeof desc, .experts = self->problem.experts};
    must(sley_moe_create(&moe, world, &desc));
    must(sley_moe_route_create(&self->route, moe));
    sley_moe_destroy(moe);
    self->counts = worker_alloc((size_t)desc.experts * sizeof *self->counts);
    task->run = run;
    return task;
}
