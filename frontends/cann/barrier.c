/* aclnnDistributeBarrier and its V2. */
#include "executor.h"
#include "tensor.h"

#include <aclnnop/aclnn_distribute_barrier_v2.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define OPERATOR "aclnnDistributeBarrier"

/* Places in elasticInfo. */
#define SHRUNK 0
#define RANKS_LEFT 1
#define TABLES 4

/* An INT32 tensor of one dimension; absent if `data` is null. */
struct vector {
    const char *data;
    int64_t stride;
};

struct barrier {
    struct vector timeout;
    struct vector elastic;
};

struct barrier_executor {
    struct cann_executor base;
    struct barrier barrier;
    struct cann_range ranges[2];
};

static int entry(struct vector vector, int index)
{
    int32_t value;
    memcpy(&value, vector.data + index * vector.stride * (int64_t)sizeof value, sizeof value);
    return value;
}

/* Check that the two tables are each other's inverse, and list the ranks that are left. */
static sley_status read_members(int *members, int *count, struct vector info, int world)
{
    int left = entry(info, RANKS_LEFT);
    if (left < 1 || left > world)
        return CANN_INVALID("elasticInfo[1], the ranks left, is %d; it must be 1 to %d", left,
                            world);
    for (int i = 0; i < world; i++) {
        int at = TABLES + world + i;
        int rank = members[i] = entry(info, at);
        if (i >= left && rank != -1)
            return CANN_INVALID("elasticInfo[%d] is %d; with %d ranks left it must be -1", at, rank,
                                left);
        if (i < left && (rank < 0 || rank >= world))
            return CANN_INVALID("elasticInfo[%d] is %d; with %d ranks left it must be 0 to %d", at,
                                rank, left, world - 1);
        if (i < left && entry(info, TABLES + rank) != i)
            return CANN_INVALID("elasticInfo[%d] is %d; it must be %d, as elasticInfo[%d] is %d",
                                TABLES + rank, entry(info, TABLES + rank), i, at, rank);
    }
    for (int rank = 0; rank < world; rank++) {
        int i = entry(info, TABLES + rank);
        if (i != -1 && (i < 0 || i >= left || members[i] != rank))
            return CANN_INVALID("elasticInfo[%d] is %d; it must be -1, as the second table does "
                                "not list rank %d",
                                TABLES + rank, i, rank);
    }
    *count = left;
    return SLEY_OK;
}

/* Tell the peers that this rank has refused its tensors, which is the last error. They are at a
 * barrier of all ranks if `shrunk` is 0, at one of the survivors if it is 1, and else at either. */
static sley_status refuse(sley_comm *comm, int shrunk)
{
    char reason[256];
    snprintf(reason, sizeof reason, "%s", sley_last_error());
    if (shrunk != 1)
        sley_comm_refuse(comm, reason, NULL);
    if (shrunk != 0)
        sley_barrier_among(comm, NULL, 0, SLEY_TIMEOUT_DEFAULT, NULL);
    return CANN_INVALID("%s", reason);
}

static sley_status meet_survivors(sley_comm *comm, struct vector info, int64_t timeout_us)
{
    int members[SLEY_MAX_RANKS];
    int count;
    sley_status st = read_members(members, &count, info, sley_comm_size(comm));
    if (st != SLEY_OK)
        return refuse(comm, 1);
    int rank = sley_comm_rank(comm);
    if (entry(info, TABLES + rank) == -1)
        return CANN_INVALID("elasticInfo[%d] is -1: rank %d was removed, and must not call",
                            TABLES + rank, rank);
    return sley_barrier_among(comm, members, count, timeout_us, NULL);
}

static sley_status meet(sley_comm *comm, struct barrier barrier)
{
    int64_t timeout_us = barrier.timeout.data ? entry(barrier.timeout, 0) : SLEY_TIMEOUT_NEVER;
    int shrunk = barrier.elastic.data ? entry(barrier.elastic, SHRUNK) : 0;
    sley_status st = SLEY_OK;
    if (barrier.timeout.data && timeout_us < 0)
        st = CANN_INVALID("timeOut is %" PRId64 " us; it must not be negative", timeout_us);
    else if (shrunk != 0 && shrunk != 1)
        st = CANN_INVALID("elasticInfo[0] is %d; it must be 0 or 1", shrunk);
    if (st != SLEY_OK)
        return refuse(comm, shrunk);
    if (shrunk == 0)
        return sley_barrier(comm, timeout_us, NULL);
    return meet_survivors(comm, barrier.elastic, timeout_us);
}

static sley_status meet_in_turn(sley_comm *comm, void *arg, bool cancelled)
{
    struct barrier barrier = *(struct barrier *)arg;
    free(arg);
    return cancelled ? SLEY_OK : meet(comm, barrier);
}

static sley_status queue_barrier(sley_comm *comm, const void *arg, sley_stream *stream)
{
    const struct barrier *barrier = arg;
    if (!barrier->timeout.data && !barrier->elastic.data)
        return sley_barrier(comm, SLEY_TIMEOUT_NEVER, stream);
    struct barrier *queued = cann_alloc(sizeof *queued);
    if (!queued)
        return SLEY_ENOMEM;
    *queued = *barrier;
    sley_status st = sley_comm_call(comm, meet_in_turn, queued, stream);
    if (st != SLEY_OK)
        free(queued);
    return st;
}

static sley_status refuse_format(const struct cann_tensor *tensor, const char *name)
{
    return CANN_INVALID("%s has format %s; it must be ND", name,
                        cann_format_text(tensor->format).text);
}

static sley_status read_vector(struct cann_tensor *tensor, const aclTensor *handle,
                               const char *name, int64_t length, const char *rule)
{
    sley_status st = cann_tensor_read(tensor, handle, name);
    if (st != SLEY_OK)
        return st;
    if (tensor->type != ACL_INT32)
        return CANN_INVALID("%s has type %s; it must be INT32", name,
                            cann_type_text(tensor->type).text);
    if (tensor->view.ndim != 1 || tensor->view.shape[0] != length)
        return CANN_INVALID("%s has shape %s; it must be [%" PRId64 "]%s", name,
                            cann_shape_text(&tensor->view).text, length, rule);
    return SLEY_OK;
}

static sley_status add_timeout(struct barrier_executor *made, const aclTensor *handle)
{
    struct cann_tensor tensor;
    sley_status st = read_vector(&tensor, handle, "timeOut", 1, "");
    if (st != SLEY_OK)
        return st;
    if (tensor.format == ACL_FORMAT_FRACTAL_NZ)
        return refuse_format(&tensor, "timeOut");
    made->barrier.timeout = (struct vector){tensor.view.data, 0};
    made->ranges[0] = cann_tensor_range(&tensor, "timeOut", -1);
    return SLEY_OK;
}

static sley_status add_elastic(struct barrier_executor *made, const aclTensor *handle, int world)
{
    struct cann_tensor tensor;
    sley_status st = read_vector(&tensor, handle, "elasticInfo", TABLES + 2 * world,
                                 ", which is 4 + 2 * worldSize");
    if (st != SLEY_OK)
        return st;
    if (!cann_tensor_is_nd(&tensor))
        return refuse_format(&tensor, "elasticInfo");
    made->barrier.elastic = (struct vector){tensor.view.data, tensor.view.stride[0]};
    made->ranges[1] = cann_tensor_range(&tensor, "elasticInfo", -1);
    return SLEY_OK;
}

static sley_status check_required(struct cann_group *found, const aclTensor *x_ref,
                                  const char *group, int64_t world)
{
    struct cann_tensor tensor;
    sley_status st = cann_tensor_read(&tensor, x_ref, "xRef");
    if (st != SLEY_OK)
        return st;
    if (!cann_tensor_is_nd(&tensor))
        return refuse_format(&tensor, "xRef");
    if (world < 2 || world > SLEY_MAX_RANKS)
        return CANN_INVALID("worldSize is %" PRId64 "; it must be 2 to %d", world, SLEY_MAX_RANKS);
    st = cann_group_find(found, group);
    if (st == SLEY_OK && world != found->size)
        return CANN_INVALID("worldSize is %" PRId64 "; it must be the group's size, which is %d",
                            world, found->size);
    return st;
}

aclnnStatus aclnnDistributeBarrierV2GetWorkspaceSize(
    const aclTensor *xRef, const aclTensor *timeOutOptional, const aclTensor *elasticInfoOptional,
    const char *group, int64_t worldSize, uint64_t *workspaceSize, aclOpExecutor **executor)
{
    if (CANN_MISSING(xRef) || CANN_MISSING(group) || CANN_MISSING(workspaceSize) ||
        CANN_MISSING(executor))
        return ACLNN_ERR_PARAM_NULLPTR;
    struct cann_group found;
    sley_status st = check_required(&found, xRef, group, worldSize);
    if (st != SLEY_OK)
        return cann_aclnn_status(st);
    struct barrier_executor *made = cann_new(CANN_EXECUTOR, sizeof *made, NULL);
    if (!made)
        return cann_aclnn_status(SLEY_ENOMEM);
    if (timeOutOptional)
        st = add_timeout(made, timeOutOptional);
    if (st == SLEY_OK && elasticInfoOptional)
        st = add_elastic(made, elasticInfoOptional, found.size);
    if (st != SLEY_OK) {
        cann_release(made);
        return cann_aclnn_status(st);
    }
    made->base.operator_name = OPERATOR;
    made->base.comm = found.comm;
    made->base.operation = (struct cann_operation){.queue = queue_barrier,
                                                   .arg = &made->barrier,
                                                   .ranges = made->ranges,
                                                   .range_count = CANN_COUNT(made->ranges),
                                                   .is_distribute_barrier = true};
    return cann_executor_publish(&made->base, workspaceSize, executor);
}

aclnnStatus aclnnDistributeBarrierGetWorkspaceSize(aclTensor *xRef, const char *group,
                                                   int64_t worldSize, uint64_t *workspaceSize,
                                                   aclOpExecutor **executor)
{
    return aclnnDistributeBarrierV2GetWorkspaceSize(xRef, NULL, NULL, group, worldSize,
                                                    workspaceSize, executor);
}

aclnnStatus aclnnDistributeBarrierV2(void *workspace, uint64_t workspaceSize,
                                     aclOpExecutor *executor, aclrtStream stream)
{
    return cann_executor_run(OPERATOR, workspace, workspaceSize, executor, stream);
}

aclnnStatus aclnnDistributeBarrier(void *workspace, uint64_t workspaceSize, aclOpExecutor *executor,
                                   aclrtStream stream)
{
    return cann_executor_run(OPERATOR, workspace, workspaceSize, executor, stream);
}
