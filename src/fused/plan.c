#include "fused/plan.h"

#include "base/memory.h"
#include "base/options.h"
#include "base/tensor.h"
#include "comm/buffers.h"
#include "fused/weights.h"

#include <inttypes.h>
#include <stdlib.h>

static sley_status check_desc(const sley_gmm_desc *desc)
{
    if (desc->collective != SLEY_GMM_ALLREDUCE && desc->collective != SLEY_GMM_LOCAL)
        return sley_fail(SLEY_EINVAL, "collective is %" PRId64 ", which is no sley_gmm_collective",
                         desc->collective);
    if (!desc->weight == !desc->packed)
        return sley_fail(SLEY_EINVAL, "give weight or packed; %s set",
                         desc->weight ? "both are" : "neither is");
    if (desc->weight)
        return sley_weights_check(desc->weight, desc->groups);
    if (desc->groups != desc->packed->groups)
        return sley_fail(SLEY_EINVAL, "groups is %" PRId64 ", but the packed weights have %d",
                         desc->groups, desc->packed->groups);
    return SLEY_OK;
}

static sley_status add_bias(struct sley_plan_group *group, const sley_tensor *bias, int g)
{
    if (!bias->data && bias->dtype == SLEY_DTYPE_NONE)
        return SLEY_OK;
    sley_status st = sley_tensor_check(bias, "bias", g);
    if (st != SLEY_OK)
        return st;
    if (bias->ndim != 1 || bias->shape[0] != group->weights.n)
        return sley_fail(SLEY_EINVAL,
                         "bias[%d] has %d dimensions and %" PRId64 " elements; it must be [N], "
                         "and N is %" PRId64,
                         g, bias->ndim, sley_tensor_count(bias, bias->ndim), group->weights.n);
    if (bias->dtype != SLEY_F32 && bias->dtype != group->weights.dtype)
        return sley_fail(SLEY_EINVAL, "bias[%d] is %s; it must be fp32 or the weights' type, %s", g,
                         sley_dtype_name(bias->dtype), sley_dtype_name(group->weights.dtype));
    group->bias = bias->data;
    group->bias_dtype = bias->dtype;
    group->bias_stride = bias->stride[0];
    return SLEY_OK;
}

static sley_status fill_plan(sley_gmm_plan *plan, sley_comm *comm, const sley_gmm_desc *desc)
{
    atomic_init(&plan->users, 1);
    plan->comm = comm;
    plan->comm_serial = comm->serial;
    plan->collective = desc->collective == SLEY_GMM_ALLREDUCE;
    plan->groups = (int)desc->groups;
    sley_status st = SLEY_OK;
    for (int g = 0; st == SLEY_OK && g < plan->groups; g++) {
        plan->group[g].weights =
            desc->packed ? desc->packed->group[g] : sley_weights_in_place(&desc->weight[g]);
        if (desc->bias)
            st = add_bias(&plan->group[g], &desc->bias[g], g);
        if (st == SLEY_OK && plan->group[g].bias)
            st = sley_comm_check_views(comm, &desc->bias[g], 1, SLEY_ACCESS_READ, "bias");
    }
    plan->dtype = plan->group[0].weights.dtype;
    if (st == SLEY_OK)
        st = sley_workspace_get(comm, &plan->workspace);
    if (st == SLEY_OK)
        st = sley_comm_team(comm, &plan->team);
    if (st == SLEY_OK && plan->collective && comm->size > 1)
        st = sley_exchange_get(comm, &plan->exchange, true);
    return st;
}

sley_status sley_gmm_plan_create(sley_gmm_plan **out, sley_comm *comm, const sley_gmm_desc *given)
{
    if (!out || !given)
        return sley_fail_null(out ? "desc" : "plan");
    sley_gmm_desc desc;
    sley_status st = sley_comm_check(comm);
    if (st == SLEY_OK)
        st = sley_options_read(&desc, sizeof desc, given, "sley_gmm_desc");
    if (st == SLEY_OK)
        st = check_desc(&desc);
    if (st == SLEY_OK)
        st = sley_comm_check_views(comm, desc.weight, desc.groups, SLEY_ACCESS_READ, "weight");
    if (st != SLEY_OK)
        return st;

    sley_gmm_plan *plan = sley_alloc(sizeof *plan + desc.groups * sizeof plan->group[0], "a plan");
    if (!plan)
        return SLEY_ENOMEM;
    st = fill_plan(plan, comm, &desc);
    if (st == SLEY_OK)
        *out = plan;
    else
        free(plan);
    return st;
}

void sley_gmm_plan_destroy(sley_gmm_plan *plan)
{
    if (plan && atomic_fetch_sub(&plan->users, 1) == 1)
        free(plan);
}
