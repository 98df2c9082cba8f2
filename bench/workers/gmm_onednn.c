/* The expert peer: "MATMUL LAYOUT ALLREDUCE PROBLEM".
 *
 * MATMUL     native (16-bit x and weights), mixed (fp32 x), fp32, or none to time MPI alone
 * LAYOUT     of the weights: packed, as oneDNN prefers, or nk
 * ALLREDUCE  in-place, out-of-place, or none
 *
 * The result stays in fp32, and x is converted beforehand: both favour the peer. */
#include "gmm_problem.h"

#include <mpi.h>
#include <oneapi/dnnl/dnnl.h>
#include <oneapi/dnnl/dnnl_debug.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MUST(call) must(call, #call)

struct group {
    dnnl_primitive_t matmul; /* null if the group has no rows */
    dnnl_memory_t x, weights, y, scratch;
    size_t offset; /* of its weights, in a copy */
};

struct expert {
    struct task task;
    struct problem problem;
    struct group groups[MAX_GROUPS];
    char *weights; /* null without a matmul */
    size_t copy_bytes;
    int64_t next;
    int count; /* of the result */
    bool allreduce;
    float *partial, *sum; /* the same, unless the allreduce is out of place */
};

/* How the operands are stored. */
struct form {
    dnnl_data_type_t x, weights;
    dnnl_format_tag_t layout;
};

static dnnl_engine_t engine;
static dnnl_stream_t stream;

static void must(dnnl_status_t status, const char *call)
{
    if (status != dnnl_success)
        worker_fail("%s: %s", call, dnnl_status2str(status));
}

static void multiply(struct expert *expert)
{
    char *copy = expert->weights + (size_t)expert->next * expert->copy_bytes;
    expert->next = (expert->next + 1) % expert->problem.copies;
    for (int g = 0; g < expert->problem.groups; g++) {
        const struct group *group = &expert->groups[g];
        if (!group->matmul)
            continue;
        MUST(dnnl_memory_set_data_handle(group->weights, copy + group->offset));
        dnnl_exec_arg_t args[] = {{DNNL_ARG_SRC, group->x},
                                  {DNNL_ARG_WEIGHTS, group->weights},
                                  {DNNL_ARG_DST, group->y},
                                  {DNNL_ARG_SCRATCHPAD, group->scratch}};
        MUST(dnnl_primitive_execute(group->matmul, stream, 4, args));
    }
    MUST(dnnl_stream_wait(stream));
}

static void run(struct task *task)
{
    struct expert *expert = (struct expert *)task;
    if (expert->weights)
        multiply(expert);
    else /* leave the caches as a matmul would */
        memset(expert->partial, 0, (size_t)expert->count * sizeof(float));
    if (expert->allreduce)
        MPI_Allreduce(expert->partial == expert->sum ? MPI_IN_PLACE : expert->partial, expert->sum,
                      expert->count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

static double value(const struct task *task, size_t index)
{
    return ((const struct expert *)task)->sum[index];
}

static void destroy(struct task *task)
{
    struct expert *expert = (struct expert *)task;
    for (int g = 0; g < expert->problem.groups; g++) {
        struct group *group = &expert->groups[g];
        dnnl_primitive_destroy(group->matmul);
        dnnl_memory_destroy(group->x);
        dnnl_memory_destroy(group->weights);
        dnnl_memory_destroy(group->y);
        dnnl_memory_destroy(group->scratch);
    }
    free(expert->weights);
    if (expert->sum != expert->partial)
        free(expert->sum);
    free(expert->partial);
}

static dnnl_memory_desc_t matrix(int64_t rows, int64_t cols, dnnl_data_type_t type,
                                 dnnl_format_tag_t layout)
{
    dnnl_memory_desc_t desc;
    MUST(dnnl_memory_desc_create_with_tag(&desc, 2, (dnnl_dims_t){rows, cols}, type, layout));
    return desc;
}

static dnnl_memory_t operand(const_dnnl_primitive_desc_t matmul, dnnl_query_t which, void *data)
{
    dnnl_memory_t memory;
    MUST(dnnl_memory_create(&memory, dnnl_primitive_desc_query_md(matmul, which, 0), engine, data));
    return memory;
}

/* oneDNN's own reorder would do, but takes seconds for 16-bit types on a CPU without AVX-512. */
static struct layout layout_of(const_dnnl_memory_t memory)
{
    const_dnnl_memory_desc_t desc;
    dnnl_data_type_t type;
    const int64_t *strides, *axes, *lengths;
    struct layout layout = {0};
    MUST(dnnl_memory_get_memory_desc(memory, &desc));
    MUST(dnnl_memory_desc_query(desc, dnnl_query_data_type, &type));
    MUST(dnnl_memory_desc_query(desc, dnnl_query_strides, &strides));
    MUST(dnnl_memory_desc_query(desc, dnnl_query_inner_nblks_s32, &layout.blocks));
    MUST(dnnl_memory_desc_query(desc, dnnl_query_inner_idxs, &axes));
    MUST(dnnl_memory_desc_query(desc, dnnl_query_inner_blks, &lengths));
    _Static_assert(MAX_BLOCKS >= DNNL_MAX_NDIMS, "a layout has room for oneDNN's blocks");
    layout.element = type == dnnl_f32 ? FP32 : type == dnnl_f16 ? FP16 : BF16;
    memcpy(layout.strides, strides, sizeof layout.strides);
    memcpy(layout.block_axes, axes, (size_t)layout.blocks * sizeof *axes);
    memcpy(layout.block_lengths, lengths, (size_t)layout.blocks * sizeof *lengths);
    return layout;
}

/* Null if oneDNN has no implementation of this form for this CPU. */
static dnnl_primitive_desc_t describe_matmul(const struct problem *problem, int64_t rows,
                                             struct form form)
{
    dnnl_memory_desc_t x = matrix(rows, problem->k, form.x, dnnl_ab);
    dnnl_memory_desc_t weights = matrix(problem->k, problem->n, form.weights, form.layout);
    dnnl_memory_desc_t y = matrix(rows, problem->n, dnnl_f32, dnnl_ab);
    dnnl_primitive_attr_t attr;
    MUST(dnnl_primitive_attr_create(&attr));
    /* Otherwise some implementations allocate at every call. */
    MUST(dnnl_primitive_attr_set_scratchpad_mode(attr, dnnl_scratchpad_mode_user));
    dnnl_primitive_desc_t desc = NULL;
    dnnl_status_t status =
        dnnl_matmul_primitive_desc_create(&desc, engine, x, weights, NULL, y, attr);
    if (status != dnnl_unimplemented)
        must(status, "dnnl_matmul_primitive_desc_create");
    dnnl_primitive_attr_destroy(attr);
    dnnl_memory_desc_destroy(x);
    dnnl_memory_desc_destroy(weights);
    dnnl_memory_desc_destroy(y);
    return desc;
}

/* False if some group has no implementation but the reference one, which would take minutes. */
static bool make_matmuls(struct expert *expert, struct form form)
{
    const struct problem *problem = &expert->problem;
    int64_t row = 0;
    for (int g = 0; g < problem->groups; row += problem->rows[g++]) {
        if (problem->rows[g] == 0)
            continue;
        dnnl_primitive_desc_t desc = describe_matmul(problem, problem->rows[g], form);
        if (!desc)
            return false;
        const char *name;
        MUST(dnnl_primitive_desc_query(desc, dnnl_query_impl_info_str, 0, &name));
        snprintf(expert->task.note, sizeof expert->task.note, "%s", name);

        struct group *group = &expert->groups[g];
        MUST(dnnl_primitive_create(&group->matmul, desc));
        group->x = operand(desc, dnnl_query_src_md, DNNL_MEMORY_ALLOCATE);
        group->weights = operand(desc, dnnl_query_weights_md, DNNL_MEMORY_NONE);
        group->y = operand(desc, dnnl_query_dst_md, expert->partial + row * problem->n);
        group->scratch = operand(desc, dnnl_query_scratchpad_md, DNNL_MEMORY_ALLOCATE);
        group->offset = expert->copy_bytes;
        expert->copy_bytes +=
            dnnl_memory_desc_get_size(dnnl_primitive_desc_query_md(desc, dnnl_query_weights_md, 0));
        dnnl_primitive_desc_destroy(desc);
        if (strncmp(expert->task.note, "ref", 3) == 0)
            return false;
    }
    return true;
}

static void load_inputs(struct expert *expert)
{
    const struct problem *problem = &expert->problem;
    expert->weights = worker_alloc((size_t)problem->copies * expert->copy_bytes);
    int64_t row = 0;
    for (int g = 0; g < problem->groups; row += problem->rows[g++]) {
        const struct group *group = &expert->groups[g];
        if (!group->matmul)
            continue;
        struct layout x = layout_of(group->x), weights = layout_of(group->weights);
        void *x_data;
        MUST(dnnl_memory_get_data_handle(group->x, &x_data));
        problem_load_x(problem, x_data, &x, row, problem->rows[g]);
        problem_load_weights(problem, expert->weights + group->offset, &weights, g);
    }
    for (size_t c = 1; c < (size_t)problem->copies; c++)
        memcpy(expert->weights + c * expert->copy_bytes, expert->weights, expert->copy_bytes);
}

struct task *task_prepare(char **words)
{
    if (!engine) {
        MUST(dnnl_engine_create(&engine, dnnl_cpu, 0));
        MUST(dnnl_stream_create(&stream, engine, dnnl_stream_default_flags));
    }
    const char *matmul = next_word(&words);
    const char *layout = next_word(&words);
    const char *allreduce = next_word(&words);
    struct expert *expert = worker_alloc(sizeof *expert);
    expert->task = (struct task){.run = run, .value = value, .destroy = destroy};
    expert->problem = problem_parse(words);
    expert->count = (int)(expert->problem.total_rows * expert->problem.n);
    expert->allreduce = strcmp(allreduce, "none") != 0;
    size_t bytes = (size_t)expert->count * sizeof(float);
    expert->partial = worker_alloc(bytes);
    expert->sum = strcmp(allreduce, "out-of-place") == 0 ? worker_alloc(bytes) : expert->partial;
    if (strcmp(matmul, "none") == 0)
        return &expert->task;

    dnnl_data_type_t narrow = expert->problem.element == BF16 ? dnnl_bf16 : dnnl_f16;
    struct form form = {.x = strcmp(matmul, "native") == 0 ? narrow : dnnl_f32,
                        .weights = strcmp(matmul, "fp32") == 0 ? dnnl_f32 : narrow,
                        .layout = strcmp(layout, "nk") == 0 ? dnnl_ba : dnnl_format_tag_any};
    if (!make_matmuls(expert, form)) {
        destroy(&expert->task);
        free(expert);
        return NULL;
    }
    load_inputs(expert);
    return &expert->task;
}
