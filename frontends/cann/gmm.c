/* aclnnGroupedMatMulAllReduce: the first phase turns any splitItem into a view of x and of y for
 * each group, and the second runs them as a plan over the caller's own weights. */
#include "executor.h"
#include "gmm_check.h"

#include <aclnnop/aclnn_grouped_mat_mul_all_reduce.h>

#include <stdlib.h>

#define OPERATOR "aclnnGroupedMatMulAllReduce"

struct gmm_executor {
    struct cann_executor base;
    int64_t groups;
    const sley_tensor *lists[CANN_ROLES]; /* into `views`; null for an absent bias */
    sley_tensor views[];                  /* `groups` for each role, and then the ranges */
};

static sley_status queue_gmm(sley_comm *comm, const void *arg, sley_stream *stream)
{
    const struct gmm_executor *job = arg;
    sley_gmm_desc desc = {.size = sizeof desc,
                          .groups = job->groups,
                          .weight = job->lists[CANN_WEIGHT],
                          .bias = job->lists[CANN_BIAS]};
    sley_gmm_args args = {.size = sizeof args,
                          .y = job->lists[CANN_Y],
                          .y_count = job->groups,
                          .x = job->lists[CANN_X],
                          .x_count = job->groups};
    sley_gmm_plan *plan;
    sley_status st = sley_gmm_plan_create(&plan, comm, &desc);
    if (st != SLEY_OK)
        return st;
    st = sley_gmm_run(plan, &args, stream);
    sley_gmm_plan_destroy(plan);
    return st;
}

static void cut_rows(sley_tensor *views, const sley_tensor *whole, const struct cann_gmm_call *call)
{
    int64_t row = 0;
    for (int g = 0; g < call->operands[CANN_WEIGHT].count; g++) {
        views[g] = *whole;
        views[g].shape[0] = cann_gmm_rows(call, g);
        if (whole->data && views[g].shape[0] > 0)
            views[g].data = (char *)whole->data +
                            row * whole->stride[0] * (int64_t)sley_dtype_size(whole->dtype);
        row += views[g].shape[0];
    }
}

static struct gmm_executor *new_executor(const struct cann_gmm_call *call, HcclComm comm)
{
    int64_t groups = call->operands[CANN_WEIGHT].count;
    size_t most = CANN_ROLES * (size_t)groups;
    struct gmm_executor *made =
        cann_new(CANN_EXECUTOR,
                 sizeof *made + most * (sizeof(sley_tensor) + sizeof(struct cann_range)), NULL);
    if (!made)
        return NULL;
    struct cann_range *ranges = (struct cann_range *)(made->views + most);
    int range_count = 0;
    for (enum cann_role role = 0; role < CANN_ROLES; role++) {
        const struct cann_operand *list = &call->operands[role];
        sley_tensor *views = made->views + role * groups;
        for (int i = 0; i < list->count; i++) {
            views[i] = list->tensors[i].view;
            ranges[range_count++] = cann_tensor_range(&list->tensors[i], list->name, i);
        }
        if (list->count == 1 && groups > 1)
            cut_rows(views, &list->tensors[0].view, call);
        made->lists[role] = list->count > 0 ? views : NULL;
    }
    made->groups = groups;
    made->base.operator_name = OPERATOR;
    made->base.comm = comm;
    made->base.operation = (struct cann_operation){
        .queue = queue_gmm, .arg = made, .ranges = ranges, .range_count = range_count};
    return made;
}

static aclnnStatus read_tensors(struct cann_operand *operand, const struct cann_tensor_list *list)
{
    if (operand->count == 0)
        return ACLNN_SUCCESS;
    operand->tensors = cann_alloc((size_t)operand->count * sizeof *operand->tensors);
    if (!operand->tensors)
        return cann_aclnn_status(SLEY_ENOMEM);
    for (int i = 0; i < operand->count; i++) {
        if (!list->tensors[i])
            return CANN_FAIL(ACLNN_ERR_PARAM_NULLPTR, "%s[%d] is NULL", operand->name, i);
        if (cann_tensor_read(&operand->tensors[i], list->tensors[i], NULL) != SLEY_OK)
            return CANN_FAIL(ACLNN_ERR_PARAM_INVALID, "%s[%d] was destroyed, or is not a tensor",
                             operand->name, i);
    }
    return ACLNN_SUCCESS;
}

/* Fill in the call's operands, which the caller frees whatever happens, and check it. */
static aclnnStatus read_call(struct cann_gmm_call *call, const aclTensorList *const *handles)
{
    struct cann_tensor_list *lists[CANN_ROLES] = {0};
    aclnnStatus status = ACLNN_SUCCESS;
    for (enum cann_role role = 0; role < CANN_ROLES && status == ACLNN_SUCCESS; role++) {
        if (!handles[role])
            continue;
        lists[role] = cann_hold(handles[role], CANN_TENSOR_LIST, call->operands[role].name);
        if (lists[role])
            call->operands[role].count = lists[role]->count;
        else
            status = ACLNN_ERR_PARAM_INVALID;
    }
    if (status == ACLNN_SUCCESS)
        status = cann_aclnn_status(cann_gmm_check_outline(call));
    for (enum cann_role role = 0; role < CANN_ROLES; role++) {
        if (status == ACLNN_SUCCESS && lists[role])
            status = read_tensors(&call->operands[role], lists[role]);
        cann_release(lists[role]);
    }
    return status != ACLNN_SUCCESS ? status : cann_aclnn_status(cann_gmm_check_tensors(call));
}

aclnnStatus aclnnGroupedMatMulAllReduceGetWorkspaceSize(
    const aclTensorList *x, const aclTensorList *weight, const aclTensorList *bias,
    const aclIntArray *groupListOptional, int64_t splitItem, const char *group,
    const char *reduceOp, int64_t commTurn, int64_t streamMode, const aclTensorList *y,
    uint64_t *workspaceSize, aclOpExecutor **executor)
{
    if (CANN_MISSING(x) || CANN_MISSING(weight) || CANN_MISSING(y) || CANN_MISSING(group) ||
        CANN_MISSING(reduceOp) || CANN_MISSING(workspaceSize) || CANN_MISSING(executor))
        return ACLNN_ERR_PARAM_NULLPTR;
    struct cann_group found;
    if (cann_group_find(&found, group) != SLEY_OK)
        return ACLNN_ERR_PARAM_INVALID;
    struct cann_int_array *group_list = NULL;
    if (groupListOptional) {
        group_list = cann_hold(groupListOptional, CANN_INT_ARRAY, "groupList");
        if (!group_list)
            return ACLNN_ERR_PARAM_INVALID;
    }

    struct cann_gmm_call call = {
        .operands = {{.name = "x"}, {.name = "weight"}, {.name = "bias"}, {.name = "y"}},
        .group_list = group_list,
        .split_item = splitItem,
        .reduce_op = reduceOp,
        .comm_turn = commTurn,
        .stream_mode = streamMode,
        .ranks = found.size};
    aclnnStatus status = read_call(&call, (const aclTensorList *[]){x, weight, bias, y});
    if (status == ACLNN_SUCCESS) {
        struct gmm_executor *made = new_executor(&call, found.comm);
        status = made ? cann_executor_publish(&made->base, workspaceSize, executor)
                      : cann_aclnn_status(SLEY_ENOMEM);
    }
    for (enum cann_role role = 0; role < CANN_ROLES; role++)
        free(call.operands[role].tensors);
    cann_release(group_list);
    return status;
}

aclnnStatus aclnnGroupedMatMulAllReduce(void *workspace, uint64_t workspaceSize,
                                        aclOpExecutor *executor, aclrtStream stream)
{
    return cann_executor_run(OPERATOR, workspace, workspaceSize, executor, stream);
}
