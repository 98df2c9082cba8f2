/* The grouped matmul on two thread ranks: "native bound|free PROBLEM" loads a problem and runs it
 * through the native API; "aclnn TIMEOUT_MS" then runs the same x and weights through both phases
 * and the stream's wait, which has no limit for a timeout of 0. */
#include "../workers/gmm_problem.h"

#include <aclnnop/aclnn_grouped_mat_mul_all_reduce.h>
#include <hccl/hccl.h>
#include <sley/sley.h>

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define RANKS 2

struct copy {
    void *weights[MAX_GROUPS];
    sley_gmm_plan *plan;
    aclTensorList *list;
};

struct gmm_task {
    struct task task;
    sley_tensor y;
    /* The rest serves aclnn alone. */
    aclTensorList *x_list, *y_list;
    aclIntArray *row_ends;
    aclrtStream stream;
    int32_t timeout_ms;
    void *workspace;
};

static cpu_set_t usable;
static sley_comm *native_comms[RANKS];
static HcclComm hccl_comms[RANKS];

/* What a rank's tasks share. */
static _Thread_local struct {
    char group[COMM_NAME_MAX_LENGTH];
    struct problem problem;
    sley_tensor x;
    struct copy *copies;
    int64_t calls;
} shared;

/* Every kind of status is 0 on success. */
static void must(int status)
{
    if (status != 0)
        worker_fail("%s", sley_last_error());
}

static const struct copy *next_copy(void)
{
    return &shared.copies[shared.calls++ % shared.problem.copies];
}

static void run_native(struct task *task)
{
    sley_tensor rows = sley_vector(shared.problem.rows, SLEY_I64, shared.problem.groups);
    sley_gmm_args args = {sizeof args,  &((struct gmm_task *)task)->y, 1, &shared.x, 1,
                          .rows = &rows};
    must(sley_gmm_run(next_copy()->plan, &args, NULL));
}

static void run_aclnn(struct task *task)
{
    struct gmm_task *gmm = (struct gmm_task *)task;
    uint64_t bytes;
    aclOpExecutor *executor;
    must(aclnnGroupedMatMulAllReduceGetWorkspaceSize(gmm->x_list, next_copy()->list, NULL,
                                                     gmm->row_ends, 3, shared.group, "sum", 0, 1,
                                                     gmm->y_list, &bytes, &executor));
    if (!gmm->workspace)
        must(aclrtMalloc(&gmm->workspace, bytes, ACL_MEM_MALLOC_HUGE_FIRST));
    must(aclnnGroupedMatMulAllReduce(gmm->workspace, bytes, executor, gmm->stream));
    must(gmm->timeout_ms ? aclrtSynchronizeStreamWithTimeout(gmm->stream, gmm->timeout_ms)
                         : aclrtSynchronizeStream(gmm->stream));
}

static double value(const struct task *task, size_t index)
{
    const sley_tensor *y = &((const struct gmm_task *)task)->y;
    double element;
    must(sley_convert(&element, SLEY_F64, (const uint16_t *)y->data + index, y->dtype, 1));
    return element;
}

static sley_tensor device_matrix(int64_t rows, int64_t cols)
{
    void *data;
    must(aclrtMalloc(&data, (size_t)(rows * cols) * sizeof(uint16_t), ACL_MEM_MALLOC_HUGE_FIRST));
    return sley_matrix(data, shared.problem.element == BF16 ? SLEY_BF16 : SLEY_F16, rows, cols);
}

static aclTensorList *list_of(const sley_tensor *views, int count)
{
    const aclTensor *tensors[MAX_GROUPS];
    aclDataType type = shared.problem.element == BF16 ? ACL_BF16 : ACL_FLOAT16;
    for (int i = 0; i < count; i++)
        tensors[i] = aclCreateTensor(views[i].shape, 2, type, views[i].stride, 0, ACL_FORMAT_ND,
                                     views[i].shape, 2, views[i].data);
    return aclCreateTensorList(tensors, (uint64_t)count);
}

static void load_copy(struct copy *copy)
{
    const struct problem *problem = &shared.problem;
    struct layout row_major = {.element = problem->element, .strides = {problem->n, 1}};
    sley_tensor views[MAX_GROUPS];
    for (int g = 0; g < problem->groups; g++) {
        views[g] = device_matrix(problem->k, problem->n);
        copy->weights[g] = views[g].data;
        if (copy == shared.copies)
            problem_load_weights(problem, views[g].data, &row_major, g);
        else
            memcpy(views[g].data, shared.copies->weights[g],
                   (size_t)(problem->k * problem->n) * sizeof(uint16_t));
    }
    sley_gmm_desc desc = {.size = sizeof desc, .groups = problem->groups, .weight = views};
    must(sley_gmm_plan_create(&copy->plan, native_comms[worker_rank()], &desc));
    copy->list = list_of(views, problem->groups);
}

static void destroy_native(struct task *task)
{
    for (struct copy *copy = shared.copies; copy < shared.copies + shared.problem.copies; copy++) {
        sley_gmm_plan_destroy(copy->plan);
        must(aclDestroyTensorList(copy->list));
        for (int g = 0; g < shared.problem.groups; g++)
            must(aclrtFree(copy->weights[g]));
    }
    free(shared.copies);
    must(aclrtFree(shared.x.data));
    must(aclrtFree(((struct gmm_task *)task)->y.data));
}

/* The driver has bound every thread of the process to one core. A stream's thread, started later,
 * takes over the mask that is set here. */
static void place(bool bound)
{
    cpu_set_t mask = usable;
    for (int cpu = 0, seen = 0; bound && cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, &usable) && seen++ != worker_rank())
            CPU_CLR(cpu, &mask);
    }
    must(sched_setaffinity(0, sizeof mask, &mask));
}

static void prepare_native(struct gmm_task *gmm, char **words)
{
    gmm->task = (struct task){.run = run_native, .value = value, .destroy = destroy_native};
    place(strcmp(next_word(&words), "bound") == 0);
    shared.problem = problem_parse(words);
    const struct problem *problem = &shared.problem;
    struct layout row_major = {.element = problem->element, .strides = {problem->k, 1}};
    shared.x = device_matrix(problem->total_rows, problem->k);
    problem_load_x(problem, shared.x.data, &row_major, 0, problem->total_rows);
    shared.copies = worker_alloc((size_t)problem->copies * sizeof *shared.copies);
    for (int64_t c = 0; c < problem->copies; c++)
        load_copy(&shared.copies[c]);
    gmm->y = device_matrix(problem->total_rows, problem->n);
}

static void destroy_aclnn(struct task *task)
{
    struct gmm_task *gmm = (struct gmm_task *)task;
    must(aclrtDestroyStream(gmm->stream));
    must(aclDestroyTensorList(gmm->x_list));
    must(aclDestroyTensorList(gmm->y_list));
    must(aclDestroyIntArray(gmm->row_ends));
    must(aclrtFree(gmm->workspace));
    must(aclrtFree(gmm->y.data));
}

static void prepare_aclnn(struct gmm_task *gmm, char **words)
{
    const struct problem *problem = &shared.problem;
    int64_t ends[MAX_GROUPS];
    for (int g = 0; g < problem->groups; g++)
        ends[g] = problem->rows[g] + (g > 0 ? ends[g - 1] : 0);
    gmm->task = (struct task){.run = run_aclnn, .value = value, .destroy = destroy_aclnn};
    gmm->timeout_ms = (int32_t)next_number(&words);
    gmm->y = device_matrix(problem->total_rows, problem->n);
    gmm->x_list = list_of(&shared.x, 1);
    gmm->y_list = list_of(&gmm->y, 1);
    gmm->row_ends = aclCreateIntArray(ends, (uint64_t)problem->groups);
    must(aclrtCreateStream(&gmm->stream));
}

struct task *task_prepare(char **words)
{
    struct gmm_task *gmm = worker_alloc(sizeof *gmm);
    if (strcmp(next_word(&words), "native") == 0)
        prepare_native(gmm, words);
    else
        prepare_aclnn(gmm, words);
    const char *kernels;
    must(sley_kernel_name(&kernels));
    snprintf(gmm->task.note, sizeof gmm->task.note, "%s", kernels);
    return &gmm->task;
}

static void line_up(void)
{
    must(sley_barrier(native_comms[worker_rank()], SLEY_TIMEOUT_DEFAULT, NULL));
}

static void *serve(void *device)
{
    int rank = *(int32_t *)device;
    must(aclrtSetDevice(rank));
    must(HcclGetCommName(hccl_comms[rank], shared.group));
    worker_serve(rank, line_up);
    must(HcclCommDestroy(hccl_comms[rank]));
    sley_comm_destroy(native_comms[rank]);
    return NULL;
}

int main(void)
{
    int32_t devices[RANKS] = {0, 1};
    pthread_t second;
    must(sched_getaffinity(0, sizeof usable, &usable));
    must(aclInit(NULL));
    must(sley_comm_init_all(native_comms, RANKS, NULL));
    must(HcclCommInitAll(RANKS, devices, hccl_comms));
    must(pthread_create(&second, NULL, serve, &devices[1]));
    serve(&devices[0]);
    return pthread_join(second, NULL);
}
