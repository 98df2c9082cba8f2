#include "gmm_check.h"

#include <string.h>

/* Ascend's limits. Sley has none of them, and enforces them so that programs learn of them here. */
#define MAX_LIST 64
#define MAX_INNERMOST 65535
#define MAX_DIMENSION INT64_C(2147483632) /* the last under 2^31 - 1 that fills 32-byte units */
#define LIFT " (SLEY_CANN_LIMITS=off lifts this limit)"

#define MAX_DIMS 6

static bool limits_apply(void)
{
    return sley_setting_find("SLEY_CANN_LIMITS")->number != 0;
}

static sley_status check_attributes(const struct cann_gmm_call *call)
{
    if (call->split_item < 0 || call->split_item > 3)
        return CANN_INVALID("splitItem is %" PRId64 "; it must be 0 to 3", call->split_item);
    if (strcmp(call->reduce_op, "sum") != 0)
        return CANN_INVALID("reduceOp is \"%.32s\"; it must be \"sum\"", call->reduce_op);
    if (call->comm_turn != 0)
        return CANN_INVALID("commTurn is %" PRId64 "; it must be 0", call->comm_turn);
    if (call->stream_mode != 1)
        return CANN_INVALID("streamMode is %" PRId64 "; it must be 1", call->stream_mode);
    if (call->ranks != 2 && call->ranks != 4 && call->ranks != 8 && limits_apply())
        return CANN_INVALID("group has %d ranks; it must have 2, 4 or 8" LIFT, call->ranks);
    return SLEY_OK;
}

static sley_status check_length(const struct cann_gmm_call *call, enum cann_role role, bool one)
{
    const struct cann_operand *list = &call->operands[role];
    int64_t wanted = one ? 1 : call->operands[CANN_WEIGHT].count;
    if (list->count == wanted)
        return SLEY_OK;
    return CANN_INVALID(
        "%s has %" PRId64 " tensors; with splitItem %" PRId64 " it must have %" PRId64 "%s",
        list->name, list->count, call->split_item, wanted, one ? "" : ", as weight does");
}

sley_status cann_gmm_check_outline(const struct cann_gmm_call *call)
{
    sley_status st = check_attributes(call);
    if (st != SLEY_OK)
        return st;
    int64_t groups = call->operands[CANN_WEIGHT].count;
    int most = limits_apply() ? MAX_LIST : SLEY_MAX_GROUPS;
    if (groups < 1 || groups > most)
        return CANN_INVALID("weight has %" PRId64 " tensors; it must have 1 to %d%s", groups, most,
                            groups > most && most == MAX_LIST ? LIFT : "");
    if (call->group_list && call->group_list->count > MAX_LIST && limits_apply())
        return CANN_INVALID("groupList has %" PRId64 " entries; it must have at most %d" LIFT,
                            call->group_list->count, MAX_LIST);
    int64_t biases = call->operands[CANN_BIAS].count;
    if (biases != 0 && biases != groups)
        return CANN_INVALID("bias has %" PRId64 " tensors; it must have none, or %" PRId64
                            " as weight does",
                            biases, groups);
    st = check_length(call, CANN_X, call->split_item & CANN_ONE_X);
    return st != SLEY_OK ? st : check_length(call, CANN_Y, call->split_item & CANN_ONE_Y);
}

static sley_status check_limits(const sley_tensor *view, const char *name, int index)
{
    int last = view->ndim - 1;
    bool transposed = view->stride[last] != 1 && view->stride[last - 1] == 1;
    int64_t innermost = view->shape[transposed ? last - 1 : last];
    if (innermost > MAX_INNERMOST)
        return CANN_INVALID("%s[%d] has shape %s%s; its innermost dimension in memory, %" PRId64
                            ", must be below 65536" LIFT,
                            name, index, cann_shape_text(view).text,
                            transposed ? ", transposed" : "", innermost);
    for (int d = 0; d <= last; d++) {
        if (view->shape[d] > MAX_DIMENSION)
            return CANN_INVALID("%s[%d] has shape %s; each dimension, aligned to 32 bytes, must be "
                                "below 2147483647" LIFT,
                                name, index, cann_shape_text(view).text);
    }
    return SLEY_OK;
}

/* What every tensor of a list must be. */
struct form {
    aclDataType type;
    int min_dims;
    int max_dims;
    const char *dims_rule;
    bool limited;
};

static struct form form_of(const struct cann_gmm_call *call, enum cann_role role)
{
    aclDataType type = call->operands[CANN_X].tensors[0].type;
    if (role == CANN_BIAS)
        return (struct form){type == ACL_BF16 ? ACL_FLOAT : type, 1, 1, "1 dimension", false};
    bool limited = role != CANN_Y && limits_apply();
    if (role == CANN_WEIGHT)
        return (struct form){type, 2, 2, "2 dimensions", limited};
    if (call->split_item != 0)
        return (struct form){type, 2, 2, "2 dimensions unless splitItem is 0", limited};
    return (struct form){type, 2, MAX_DIMS, "2 to 6 dimensions", limited};
}

static sley_status check_list(const struct cann_gmm_call *call, enum cann_role role)
{
    const struct cann_operand *list = &call->operands[role];
    struct form form = form_of(call, role);
    sley_status st = SLEY_OK;
    for (int i = 0; i < list->count && st == SLEY_OK; i++) {
        const struct cann_tensor *tensor = &list->tensors[i];
        if (tensor->type != form.type)
            return CANN_INVALID("%s[%d] has type %s; it must be %s, as x[0] is %s", list->name, i,
                                cann_type_text(tensor->type).text, cann_type_text(form.type).text,
                                cann_type_text(call->operands[CANN_X].tensors[0].type).text);
        if (!cann_tensor_is_nd(tensor))
            return CANN_INVALID("%s[%d] has format %s; it must be ND", list->name, i,
                                cann_format_text(tensor->format).text);
        if (tensor->view.ndim < form.min_dims || tensor->view.ndim > form.max_dims)
            return CANN_INVALID("%s[%d] has shape %s; it must have %s", list->name, i,
                                cann_shape_text(&tensor->view).text, form.dims_rule);
        if (form.limited)
            st = check_limits(&tensor->view, list->name, i);
    }
    return st;
}

static sley_status check_group_list(const struct cann_gmm_call *call)
{
    const struct cann_int_array *list = call->group_list;
    int64_t groups = call->operands[CANN_WEIGHT].count;
    if (!list || list->count != groups)
        return CANN_INVALID("groupList has %" PRId64 " entries; with splitItem %" PRId64
                            " it must have %" PRId64 ", one for each weight",
                            list ? list->count : 0, call->split_item, groups);
    int64_t end = 0;
    for (int g = 0; g < groups; end = list->values[g++]) {
        if (list->values[g] < end)
            return CANN_INVALID("groupList[%d] is %" PRId64 "; it must be at least %" PRId64
                                ", as the entries are cumulative row ends",
                                g, list->values[g], end);
    }
    int64_t rows = call->operands[CANN_X].tensors[0].view.shape[0];
    if (end != rows)
        return CANN_INVALID("groupList ends at %" PRId64 "; it must end at x's %" PRId64 " rows",
                            end, rows);
    return SLEY_OK;
}

int64_t cann_gmm_rows(const struct cann_gmm_call *call, int group)
{
    if (!(call->split_item & CANN_ONE_X))
        return call->operands[CANN_X].tensors[group].view.shape[0];
    const int64_t *ends = call->group_list->values;
    return ends[group] - (group > 0 ? ends[group - 1] : 0);
}

static sley_status check_shape(const struct cann_operand *list, int index,
                               const sley_tensor *wanted, int group)
{
    const sley_tensor *view = &list->tensors[index].view;
    if (view->ndim == wanted->ndim &&
        memcmp(view->shape, wanted->shape, (size_t)view->ndim * sizeof *view->shape) == 0)
        return SLEY_OK;
    return CANN_INVALID("%s[%d] has shape %s; it must be %s, to fit x and weight[%d]", list->name,
                        index, cann_shape_text(view).text, cann_shape_text(wanted).text, group);
}

static sley_status check_group(const struct cann_gmm_call *call, int g, int64_t all_rows)
{
    bool one_x = call->split_item & CANN_ONE_X;
    bool one_y = call->split_item & CANN_ONE_Y;
    const sley_tensor *x = &call->operands[CANN_X].tensors[one_x ? 0 : g].view;
    const sley_tensor *weight = &call->operands[CANN_WEIGHT].tensors[g].view;
    if (x->shape[x->ndim - 1] != weight->shape[0])
        return CANN_INVALID("weight[%d] has shape %s; its K must be the last dimension of x[%d], "
                            "which has shape %s",
                            g, cann_shape_text(weight).text, one_x ? 0 : g,
                            cann_shape_text(x).text);
    int64_t n = weight->shape[1];
    sley_tensor y = *x;
    y.shape[0] = one_y ? all_rows : cann_gmm_rows(call, g);
    y.shape[y.ndim - 1] = n;
    sley_status st = check_shape(&call->operands[CANN_Y], one_y ? 0 : g, &y, g);
    if (st == SLEY_OK && call->operands[CANN_BIAS].count > 0)
        st = check_shape(&call->operands[CANN_BIAS], g, &(sley_tensor){.ndim = 1, .shape = {n}}, g);
    return st;
}

sley_status cann_gmm_check_tensors(const struct cann_gmm_call *call)
{
    aclDataType type = call->operands[CANN_X].tensors[0].type;
    if (type != ACL_FLOAT16 && type != ACL_BF16)
        return CANN_INVALID("x[0] has type %s; it must be FLOAT16 or BF16",
                            cann_type_text(type).text);
    sley_status st = SLEY_OK;
    for (enum cann_role role = 0; role < CANN_ROLES && st == SLEY_OK; role++)
        st = check_list(call, role);
    if (st == SLEY_OK && (call->split_item & CANN_ONE_X))
        st = check_group_list(call);

    int64_t groups = call->operands[CANN_WEIGHT].count;
    int64_t all_rows = 0;
    for (int g = 0; g < groups && st == SLEY_OK; g++) {
        if (__builtin_add_overflow(all_rows, cann_gmm_rows(call, g), &all_rows))
            st = CANN_INVALID("the rows of x add up to more than 64 bits hold");
    }
    for (int g = 0; g < groups && st == SLEY_OK; g++)
        st = check_group(call, g, all_rows);
    return st;
}
