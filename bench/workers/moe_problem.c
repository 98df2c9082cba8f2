#include "moe_problem.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PERIOD 251

static double value(const struct task *task, size_t index)
{
    const struct moe_problem *problem = (const struct moe_problem *)task;
    size_t in_y = (size_t)(problem->tokens * problem->hidden);
    uint32_t bits = (uint32_t)(index < in_y ? problem->y[index] : problem->rows[index - in_y])
                    << 16;
    float widened;
    memcpy(&widened, &bits, sizeof widened);
    return widened;
}

static void read_ids(struct moe_problem *problem, const char *path)
{
    size_t count = (size_t)(problem->tokens * problem->top_k);
    problem->ids = worker_alloc(count * sizeof *problem->ids);
    FILE *file = fopen(path, "rb");
    if (!file || fseek(file, (long)(worker_rank() * count * sizeof *problem->ids), SEEK_SET) != 0 ||
        fread(problem->ids, sizeof *problem->ids, count, file) != count)
        worker_fail("cannot read %s", path);
    fclose(file);
}

static void fill(struct moe_problem *problem)
{
    for (int64_t token = 0; token < problem->tokens; token++) {
        for (int64_t k = 0; k < problem->top_k; k++)
            problem->weights[token * problem->top_k + k] = (float)(k + 1) / 32;
        for (int64_t i = 0; i < problem->hidden; i++) {
            float element = (float)((token + i + 100 * worker_rank()) % PERIOD);
            uint32_t bits;
            memcpy(&bits, &element, sizeof bits);
            problem->x[token * problem->hidden + i] = (uint16_t)(bits >> 16);
        }
    }
}

void moe_problem_read(struct moe_problem *problem, char ***words)
{
    problem->task.value = value;
    problem->tokens = next_number(words);
    problem->hidden = next_number(words);
    problem->top_k = next_number(words);
    problem->experts = next_number(words);
    read_ids(problem, next_word(words));
    for (int rank = 0; rank < 2; rank++) {
        int64_t rows = next_number(words);
        problem->row_count = rank == worker_rank() ? rows : problem->row_count;
    }
    size_t row_bytes = (size_t)problem->hidden * sizeof(uint16_t);
    problem->weights = worker_alloc((size_t)(problem->tokens * problem->top_k) * sizeof(float));
    problem->x = worker_alloc((size_t)problem->tokens * row_bytes);
    problem->y = worker_alloc((size_t)problem->tokens * row_bytes);
    problem->rows = worker_alloc((size_t)problem->row_count * row_bytes);
    fill(problem);
}

void moe_problem_free(struct moe_problem *problem)
{
    free(problem->ids);
    free(problem->weights);
    free(problem->x);
    free(problem->y);
    free(problem->rows);
}
