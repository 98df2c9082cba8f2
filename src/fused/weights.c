#include "fused/weights.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"
#include "fused/rows.h"

#include <inttypes.h>
#include <stdlib.h>

/* Keeps the padded size of all groups together within 64 bits. */
#define MAX_WEIGHT_ELEMENTS (INT64_C(1) << 40)

static sley_status check_group(const sley_tensor *weight, int64_t g)
{
    const sley_tensor *view = &weight[g];
    sley_status st = sley_tensor_check(view, "weight", g);
    if (st != SLEY_OK)
        return st;
    if (view->ndim != 2)
        return sley_fail(SLEY_EINVAL, "weight[%" PRId64 "] has %d dimensions; it must be [K,N]", g,
                         view->ndim);
    if (!sley_dtype_is_matmul(view->dtype))
        return sley_fail(SLEY_EINVAL, "weight[%" PRId64 "] is %s; it must be fp16, bf16 or fp32", g,
                         sley_dtype_name(view->dtype));
    if (view->dtype != weight[0].dtype)
        return sley_fail(SLEY_EINVAL, "weight[%" PRId64 "] is %s, but weight[0] is %s", g,
                         sley_dtype_name(view->dtype), sley_dtype_name(weight[0].dtype));
    if (view->shape[0] > MAX_WEIGHT_ELEMENTS || view->shape[1] > MAX_WEIGHT_ELEMENTS ||
        sley_tensor_count(view, 2) > MAX_WEIGHT_ELEMENTS)
        return sley_fail(SLEY_EINVAL, "weight[%" PRId64 "] is past the limit of 2^40 elements", g);
    return SLEY_OK;
}

sley_status sley_weights_check(const sley_tensor *weight, int64_t groups)
{
    if (groups < 1 || groups > SLEY_MAX_GROUPS)
        return sley_fail(SLEY_EINVAL, "groups is %" PRId64 "; it must be from 1 to %d", groups,
                         SLEY_MAX_GROUPS);
    if (!weight)
        return sley_fail_null("weight");
    sley_status st = SLEY_OK;
    for (int64_t g = 0; st == SLEY_OK && g < groups; g++)
        st = check_group(weight, g);
    return st;
}

static sley_status check_up(const sley_tensor *gate, const sley_tensor *up, int64_t g)
{
    sley_status st = sley_tensor_check(up, "up", g);
    if (st != SLEY_OK)
        return st;
    if (up->dtype != gate->dtype || up->ndim != 2 || up->shape[0] != gate->shape[0] ||
        up->shape[1] != gate->shape[1])
        return sley_fail(SLEY_EINVAL,
                         "up[%" PRId64 "] must be like its gate: [%" PRId64 ",%" PRId64 "] of %s",
                         g, gate->shape[0], gate->shape[1], sley_dtype_name(gate->dtype));
    return SLEY_OK;
}

sley_status sley_weights_check_gated(const sley_tensor *weight, const sley_tensor *up,
                                     int64_t groups)
{
    sley_status st = sley_weights_check(weight, groups);
    for (int64_t g = 0; st == SLEY_OK && g < groups; g++) {
        if (up)
            st = check_up(&weight[g], &up[g], g);
        else if (weight[g].shape[1] % 2 != 0)
            st = sley_fail(SLEY_EINVAL,
                           "weight[%" PRId64 "] has %" PRId64 " columns; with no `up` it must be "
                           "[K,2N], the gate and then the up projection",
                           g, weight[g].shape[1]);
    }
    return st;
}

struct sley_gemm_weights sley_weights_in_place(const sley_tensor *view)
{
    return (struct sley_gemm_weights){.data = view->data,
                                      .dtype = view->dtype,
                                      .k = view->shape[0],
                                      .n = view->shape[1],
                                      .stride_k = view->stride[0],
                                      .stride_n = view->stride[1]};
}

sley_tensor sley_view_half(const sley_tensor *view, bool second)
{
    sley_tensor half = *view;
    half.shape[half.ndim - 1] /= 2;
    if (second && sley_tensor_count(&half, half.ndim) > 0)
        half.data = (char *)half.data + sley_view_width(&half) * sley_view_step(&half) *
                                            (int64_t)sley_dtype_size(half.dtype);
    return half;
}

struct sley_gemm_weights sley_weights_gated(const sley_tensor *weight, const sley_tensor *up,
                                            int groups, int index)
{
    bool is_up = index >= groups;
    int g = is_up ? index - groups : index;
    if (up)
        return sley_weights_in_place(is_up ? &up[g] : &weight[g]);
    sley_tensor half = sley_view_half(&weight[g], is_up);
    return sley_weights_in_place(&half);
}

static sley_status pack_groups(sley_weights *packed, const struct sley_family *family,
                               const sley_tensor *weight, const sley_tensor *up)
{
    int matrices = packed->gated ? 2 * packed->groups : packed->groups;
    for (int g = 0; g < matrices; g++) {
        packed->group[g] = packed->gated ? sley_weights_gated(weight, up, packed->groups, g)
                                         : sley_weights_in_place(&weight[g]);
        packed->bytes += sley_gemm_packed_bytes(family, &packed->group[g]);
    }
    packed->arena = sley_pages_alloc(packed->bytes, "packed weights");
    if (!packed->arena)
        return SLEY_ENOMEM;
    char *next = packed->arena;
    for (int g = 0; g < matrices; g++) {
        struct sley_gemm_weights *group = &packed->group[g];
        size_t bytes = sley_gemm_packed_bytes(family, group);
        if (group->k > 0 && group->n > 0)
            sley_gemm_pack(family, next, group);
        group->data = next;
        group->packed = true;
        next += bytes;
    }
    return SLEY_OK;
}

sley_status sley_weights_pack(sley_weights **out, const sley_tensor *weight, int groups,
                              const sley_weights_options *given)
{
    if (!out)
        return sley_fail_null("packed");
    sley_weights_options options;
    const struct sley_family *family = NULL;
    sley_status st = sley_options_read(&options, sizeof options, given, "sley_weights_options");
    bool gated = options.gated || options.up;
    if (st == SLEY_OK)
        st = gated ? sley_weights_check_gated(weight, options.up, groups)
                   : sley_weights_check(weight, groups);
    if (st == SLEY_OK)
        st = sley_family_get(&family);
    if (st != SLEY_OK)
        return st;
    if (options.format != SLEY_WEIGHTS_AUTO && options.format != SLEY_WEIGHTS_PLAIN)
        return sley_fail(SLEY_EINVAL, "format is %" PRId64 ", which is not a format of weights",
                         options.format);
    if (options.gated != 0 && options.gated != 1)
        return sley_fail(SLEY_EINVAL, "gated is %" PRId64 "; it must be 0 or 1", options.gated);

    sley_weights *packed = sley_alloc(
        sizeof *packed + (1 + gated) * groups * sizeof packed->group[0], "packed weights");
    if (!packed)
        return SLEY_ENOMEM;
    packed->groups = groups;
    packed->gated = gated;
    st = pack_groups(packed, family, weight, options.up);
    if (st == SLEY_OK)
        *out = packed;
    else
        free(packed);
    return st;
}

void sley_weights_destroy(sley_weights *packed)
{
    if (!packed)
        return;
    sley_pages_free(packed->arena, packed->bytes);
    free(packed);
}

sley_weights_format sley_weights_format_of(const sley_weights *packed)
{
    return packed ? SLEY_WEIGHTS_PLAIN : SLEY_WEIGHTS_AUTO;
}

size_t sley_weights_bytes(const sley_weights *packed)
{
    return packed ? packed->bytes : 0;
}
