#include "fused/moe/operands.h"

#include "comm/buffers.h"

#include <inttypes.h>

static sley_status refuse_type(const struct sley_operand_rule *rule)
{
    char allowed[128] = "";
    for (int dtype = 0; rule->types >> dtype != 0; dtype++) {
        if (rule->types & SLEY_TYPE(dtype))
            sley_append(allowed, sizeof allowed, "%s%s", *allowed ? " or " : "",
                        sley_dtype_name(dtype));
    }
    return sley_fail(SLEY_EINVAL, "%s is %s; it must be %s", rule->name,
                     sley_dtype_name(rule->given->dtype), allowed);
}

static sley_status check_one(const sley_comm *comm, const struct sley_operand_rule *rule)
{
    const sley_tensor *view = rule->given;
    sley_status st = sley_tensor_check(view, rule->name, -1);
    if (st != SLEY_OK)
        return st;
    if (view->ndim != rule->ndim)
        return sley_fail(SLEY_EINVAL, "%s has %d dimensions; it must have %d", rule->name,
                         view->ndim, rule->ndim);
    if (rule->types != 0 && !(rule->types & SLEY_TYPE(view->dtype)))
        return refuse_type(rule);
    if (rule->adjacent && view->stride[1] != 1 && view->shape[1] > 1 && view->shape[0] > 0)
        return sley_fail(SLEY_EINVAL,
                         "the last dimension of %s has stride %" PRId64 "; it must be 1",
                         rule->name, view->stride[1]);
    if (rule->written && !sley_tensor_distinct(view))
        return sley_fail(SLEY_EINVAL, "the strides of %s make its elements overlap", rule->name);
    return sley_comm_check_views(
        comm, view, 1, rule->written ? SLEY_ACCESS_READ_WRITE : SLEY_ACCESS_READ, rule->name);
}

sley_status sley_operands_read(const sley_comm *comm, const struct sley_operand_rule *rules,
                               int count)
{
    for (const struct sley_operand_rule *rule = rules; rule < rules + count; rule++) {
        *rule->copy = (sley_tensor){0};
        if (!rule->given)
            continue;
        sley_status st = check_one(comm, rule);
        if (st != SLEY_OK)
            return st;
        for (const struct sley_operand_rule *other = rules; other < rule; other++) {
            if (other->given && (rule->written || other->written) &&
                sley_tensors_collide(rule->given, other->given))
                return sley_fail(SLEY_EINVAL, "%s overlaps %s", other->name, rule->name);
        }
        *rule->copy = *rule->given;
    }
    return SLEY_OK;
}

sley_status sley_operand_check_length(const sley_tensor *view, const char *name, int dim,
                                      int64_t wanted, const char *source)
{
    if (!sley_operand_given(view) || view->shape[dim] == wanted)
        return SLEY_OK;
    return sley_fail(SLEY_EINVAL, "dimension %d of %s is %" PRId64 "; it must be %s, %" PRId64, dim,
                     name, view->shape[dim], source, wanted);
}
