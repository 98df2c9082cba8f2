#include "fused/plan.h"

#include "base/memory.h"
#include "base/options.h"
#include "base/tensor.h"
#include "comm/buffers.h"
#include "fused/allgather.h"
#include "fused/weights.h"

#include <inttypes.h>
#include <stdlib.h>

static sley_status check_choices(const sley_gmm_desc *desc)
{
    if (desc->collective < SLEY_GMM_ALLREDUCE || desc->collective > SLEY_GMM_ALLGATHER)
        return sley_fail(SLEY_EINVAL, "collective is %" PRId64 ", which is no sley_gmm_collective",
                         desc->collective);
    if (desc->activation != SLEY_ACTIVATION_NONE && desc->activation != SLEY_ACTIVATION_SWIGLU)
        return sley_fail(SLEY_EINVAL, "activation is %" PRId64 ", which is no sley_activation",
                         desc->activation);
    if (desc->activation && desc->collective != SLEY_GMM_LOCAL &&
        desc->collective != SLEY_GMM_ALLGATHER)
        return sley_fail(SLEY_EINVAL, "activation is set, but the matmul is summed over ranks; "
                                      "only a local one or an allgather may have one");
    if (!desc->activation && (desc->up || desc->up_bias))
        return sley_fail(SLEY_EINVAL, "%s is set, but activation is not",
                         desc->up ? "up" : "up_bias");
    if (desc->collective == SLEY_GMM_ALLGATHER && desc->groups != 1)
        return sley_fail(SLEY_EINVAL, "groups is %" PRId64 "; an allgather has one", desc->groups);
    return SLEY_OK;
}

static sley_status check_packed(const sley_gmm_desc *desc)
{
    if (desc->groups != desc->packed->groups)
        return sley_fail(SLEY_EINVAL, "groups is %" PRId64 ", but the packed weights have %d",
                         desc->groups, desc->packed->groups);
    if (desc->up)
        return sley_fail(SLEY_EINVAL, "up is set beside packed weights; pack it with its gates");
    if (desc->packed->gated && !desc->activation)
        return sley_fail(SLEY_EINVAL, "the packed weights are gated, but activation is not set");
    if (!desc->packed->gated && desc->activation)
        return sley_fail(SLEY_EINVAL, "activation is set, but the weights were packed with "
                                      "neither `gated` nor `up`");
    return SLEY_OK;
}

static sley_status check_desc(const sley_comm *comm, const sley_gmm_desc *desc)
{
    sley_status st = check_choices(desc);
    if (st != SLEY_OK)
        return st;
    if (!desc->weight == !desc->packed)
        return sley_fail(SLEY_EINVAL, "give weight or packed; %s set",
                         desc->weight ? "both are" : "neither is");
    if (desc->packed)
        return check_packed(desc);
    st = sley_weights_check(desc->weight, desc->groups, false);
    if (st == SLEY_OK && desc->activation)
        st = sley_weights_check_gates(desc->weight, desc->up, desc->groups);
    if (st == SLEY_OK)
        st = sley_comm_check_views(comm, desc->weight, desc->groups, SLEY_ACCESS_READ, "weight");
    return st == SLEY_OK
               ? sley_comm_check_views(comm, desc->up, desc->groups, SLEY_ACCESS_READ, "up")
               : st;
}

static void set_bias(struct sley_plan_group *group, sley_tensor bias)
{
    group->bias = bias.data;
    group->bias_dtype = bias.dtype;
    group->bias_stride = bias.stride[0];
}

/* Give group `g` its bias. If `up` is not null, that takes the view's second half. */
static sley_status add_bias(const sley_comm *comm, struct sley_plan_group *group,
                            struct sley_plan_group *up, const sley_tensor *bias, const char *name,
                            int g)
{
    if (!bias->data && bias->dtype == SLEY_DTYPE_NONE)
        return SLEY_OK;
    sley_status st = sley_tensor_check(bias, name, g);
    if (st != SLEY_OK)
        return st;
    if (bias->ndim != 1 || bias->shape[0] != (up ? 2 : 1) * group->weights.n)
        return sley_fail(SLEY_EINVAL,
                         "%s[%d] has %d dimensions and %" PRId64 " elements; it must be %s, "
                         "and N is %" PRId64,
                         name, g, bias->ndim, sley_tensor_count(bias, bias->ndim),
                         up ? "[2N] as up_bias is null" : "[N]", group->weights.n);
    if (bias->dtype != SLEY_F32 && bias->dtype != group->weights.dtype)
        return sley_fail(SLEY_EINVAL, "%s[%d] is %s; it must be fp32 or the weights' type, %s",
                         name, g, sley_dtype_name(bias->dtype),
                         sley_dtype_name(group->weights.dtype));
    set_bias(group, *bias);
    if (up)
        set_bias(up, sley_view_half(bias, true));
    return sley_comm_check_views(comm, bias, 1, SLEY_ACCESS_READ, name);
}

static int matrices_of(const sley_gmm_desc *desc)
{
    return (int)desc->groups * (desc->activation ? 2 : 1);
}

static sley_status fill_groups(struct sley_plan_group *group, const sley_comm *comm,
                               const sley_gmm_desc *desc)
{
    int groups = (int)desc->groups;
    for (int i = 0; i < matrices_of(desc); i++) {
        if (desc->packed)
            group[i].weights = desc->packed->group[i];
        else if (desc->activation)
            group[i].weights = sley_weights_gated(desc->weight, desc->up, groups, i);
        else
            group[i].weights = sley_weights_in_place(&desc->weight[i]);
    }
    bool joined = desc->activation && !desc->up_bias;
    sley_status st = SLEY_OK;
    for (int g = 0; st == SLEY_OK && g < groups; g++) {
        if (desc->bias)
            st = add_bias(comm, &group[g], joined ? &group[groups + g] : NULL, &desc->bias[g],
                          "bias", g);
        if (st == SLEY_OK && desc->up_bias)
            st = add_bias(comm, &group[groups + g], NULL, &desc->up_bias[g], "up_bias", g);
    }
    return st;
}

/* Fill in a zeroed plan whose `group` is set. */
static sley_status fill_plan(sley_gmm_plan *plan, sley_comm *comm, const sley_gmm_desc *desc)
{
    plan->comm = comm;
    plan->comm_serial = comm->serial;
    plan->collective = (sley_gmm_collective)desc->collective;
    plan->activation = (sley_activation)desc->activation;
    plan->groups = (int)desc->groups;
    sley_status st = fill_groups(plan->group, plan->backend ? NULL : comm, desc);
    plan->dtype = plan->group[0].weights.dtype;
    if (plan->backend)
        return st;
    bool gathers = plan->collective == SLEY_GMM_ALLGATHER;
    if (st == SLEY_OK)
        st = sley_workspace_get(comm, &plan->workspace);
    if (st == SLEY_OK)
        st = sley_comm_team(comm, &plan->team);
    if (st == SLEY_OK && (gathers || (plan->collective != SLEY_GMM_LOCAL && comm->size > 1)))
        st = sley_exchange_get(comm, &plan->exchange, true);
    if (st == SLEY_OK && gathers)
        st = sley_workspace_hold(comm, plan->workspace, &plan->hold,
                                 sley_allgather_hold_bytes(plan));
    return st;
}

sley_status sley_lone_plan_make(struct sley_lone_plan *lone, sley_comm *comm,
                                const sley_gmm_desc *desc)
{
    *lone = (struct sley_lone_plan){.plan.group = lone->group};
    sley_status st = check_desc(comm, desc);
    return st == SLEY_OK ? fill_plan(&lone->plan, comm, desc) : st;
}

sley_status sley_gmm_plan_create(sley_gmm_plan **out, sley_comm *comm, const sley_gmm_desc *given)
{
    if (!out || !given)
        return sley_fail_null(out ? "desc" : "plan");
    sley_gmm_desc desc;
    sley_status st = sley_comm_check(comm);
    if (st == SLEY_OK)
        st = sley_options_read(&desc, sizeof desc, given, "sley_gmm_desc");
    if (st != SLEY_OK)
        return st;
    const struct sley_backend *backend = sley_comm_backend(comm);
    if (backend && desc.weight && desc.groups > 0 && desc.weight->memory == SLEY_MEMORY_CUDA)
        return backend->plan(out, comm, &desc);
    return sley_gmm_plan_make(out, comm, &desc, NULL);
}

sley_status sley_gmm_plan_make(sley_gmm_plan **out, sley_comm *comm, const sley_gmm_desc *desc,
                               const struct sley_backend *backend)
{
    sley_status st = check_desc(backend ? NULL : comm, desc);
    if (st != SLEY_OK)
        return st;
    sley_gmm_plan *plan =
        sley_alloc(sizeof *plan + matrices_of(desc) * sizeof *plan->group, "a plan");
    if (!plan)
        return SLEY_ENOMEM;
    atomic_init(&plan->users, 1);
    plan->group = (struct sley_plan_group *)(plan + 1);
    plan->backend = backend;
    st = fill_plan(plan, comm, desc);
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
