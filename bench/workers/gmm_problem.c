#include "gmm_problem.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BAND 8 /* rows stored together, so that a transposed layout is written in runs */

struct problem problem_parse(char **words)
{
    struct problem problem = {.element = strcmp(next_word(&words), "bf16") == 0 ? BF16 : FP16};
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

static int8_t *read_input(const char *name, int64_t first, size_t count)
{
    char path[32];
    snprintf(path, sizeof path, "%s%d", name, worker_rank());
    int8_t *bytes = worker_alloc(count);
    FILE *file = fopen(path, "rb");
    if (!file || fseek(file, first, SEEK_SET) != 0 || fread(bytes, 1, count, file) != count)
        worker_fail("cannot read %zu bytes from %s", count, path);
    fclose(file);
    return bytes;
}

/* The bits of input / 128. It is zero or a normal number in each type, and needs no rounding. */
static uint32_t encode(int8_t input, enum element element)
{
    float value = (float)input / 128;
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    if (element == FP32 || bits == 0)
        return bits;
    if (element == BF16)
        return bits >> 16;
    return (bits >> 16 & 0x8000) | (((bits & 0x7fffffff) >> 13) - ((127 - 15) << 10));
}

/* What each index along `axis` adds to an element's offset. */
static int64_t *offsets(const struct layout *layout, int axis, int64_t length)
{
    int64_t *offset = worker_alloc((size_t)length * sizeof *offset);
    for (int64_t i = 0; i < length; i++) {
        int64_t rest = i, stride = 1;
        for (int b = layout->blocks - 1; b >= 0; stride *= layout->block_lengths[b--]) {
            if (layout->block_axes[b] == axis) {
                offset[i] += rest % layout->block_lengths[b] * stride;
                rest /= layout->block_lengths[b];
            }
        }
        offset[i] += rest * layout->strides[axis];
    }
    return offset;
}

static void load(void *dst, const struct layout *layout, const char *name, int64_t first_row,
                 int64_t rows, int64_t cols)
{
    uint32_t codes[UINT8_MAX + 1];
    for (int input = INT8_MIN; input <= INT8_MAX; input++)
        codes[(uint8_t)input] = encode((int8_t)input, layout->element);
    int8_t *inputs = read_input(name, first_row * cols, (size_t)(rows * cols));
    int64_t *down = offsets(layout, 0, rows), *across = offsets(layout, 1, cols);
    for (int64_t band = 0; band < rows; band += BAND) {
        for (int64_t j = 0; j < cols; j++) {
            for (int64_t i = band; i < band + BAND && i < rows; i++) {
                uint32_t code = codes[(uint8_t)inputs[i * cols + j]];
                if (layout->element == FP32)
                    ((uint32_t *)dst)[down[i] + across[j]] = code;
                else
                    ((uint16_t *)dst)[down[i] + across[j]] = (uint16_t)code;
            }
        }
    }
    free(across);
    free(down);
    free(inputs);
}

void problem_load_x(const struct problem *problem, void *dst, const struct layout *layout,
                    int64_t first_row, int64_t rows)
{
    load(dst, layout, "x", first_row, rows, problem->k);
}

void problem_load_weights(const struct problem *problem, void *dst, const struct layout *layout,
                          int group)
{
    load(dst, layout, "w", group * problem->k, problem->k, problem->n);
}
