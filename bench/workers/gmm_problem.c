#include "gmm_problem.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct problem problem_parse(char **words)
{
    struct problem problem = {.bf16 = strcmp(next_word(&words), "bf16") == 0};
    problem.copies = next_number(&words);
    problem.k = next_number(&words);
    problem.n = next_number(&words);
    for (; *words; problem.groups++) {
        if (problem.groups == MAX_GROUPS)
            worker_fail("a problem has at most %d groups", MAX_GROUPS);
        problem.rows[problem.groups] = next_number(&words);
        problem.total_rows += problem.rows[problem.groups];
    }
    return problem;
}

static float *read_input(const char *name, size_t count)
{
    char path[32];
    snprintf(path, sizeof path, "%s%d", name, worker_rank());
    int8_t *bytes = worker_alloc(count);
    FILE *file = fopen(path, "rb");
    if (!file || fread(bytes, 1, count, file) != count)
        worker_fail("cannot read %zu bytes from %s", count, path);
    fclose(file);
    float *values = worker_alloc(count * sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = (float)bytes[i] / 128;
    free(bytes);
    return values;
}

float *problem_x(const struct problem *problem)
{
    return read_input("x", (size_t)(problem->total_rows * problem->k));
}

float *problem_weights(const struct problem *problem)
{
    return read_input("w", (size_t)(problem->groups * problem->k * problem->n));
}
