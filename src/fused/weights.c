#include "fused/weights.h"

#include "base/error.h"
#include "fused/rows.h"

#include <inttypes.h>

/* Keeps the padded size of all groups together within 64 bits. */
#define MAX_WEIGHT_ELEMENTS (INT64_C(1) << 40)

static sley_status check_group(const sley_tensor *weight, int64_t g, bool integers)
{
    const sley_tensor *view = &weight[g];
    sley_status st = sley_tensor_check(view, "weight", g);
    if (st != SLEY_OK)
        return st;
    if (view->ndim != 2)
        return sley_fail(SLEY_EINVAL, "weight[%" PRId64 "] has %d dimensions; it must be [K,N]", g,
                         view->ndim);
    if (integers ? view->dtype != SLEY_I8 && view->dtype != SLEY_U8
                 : !sley_dtype_is_matmul(view->dtype))
        return sley_fail(SLEY_EINVAL, "weight[%" PRId64 "] is %s; it must be %s", g,
                         sley_dtype_name(view->dtype),
                         integers ? "int8 or uint8, since scale is set"
                                  : "fp16, bf16 or fp32, or be packed with a scale");
    if (view->dtype != weight[0].dtype)
        return sley_fail(SLEY_EINVAL, "weight[%" PRId64 "] is %s, but weight[0] is %s", g,
                         sley_dtype_name(view->dtype), sley_dtype_name(weight[0].dtype));
    if (view->shape[0] > MAX_WEIGHT_ELEMENTS || view->shape[1] > MAX_WEIGHT_ELEMENTS ||
        sley_tensor_count(view, 2) > MAX_WEIGHT_ELEMENTS)
        return sley_fail(SLEY_EINVAL, "weight[%" PRId64 "] is past the limit of 2^40 elements", g);
    return SLEY_OK;
}

sley_status sley_weights_check(const sley_tensor *weight, int64_t groups, bool integers)
{
    if (groups < 1 || groups > SLEY_MAX_GROUPS)
        return sley_fail(SLEY_EINVAL, "groups is %" PRId64 "; it must be from 1 to %d", groups,
                         SLEY_MAX_GROUPS);
    if (!weight)
        return sley_fail_null("weight");
    sley_status st = SLEY_OK;
    for (int64_t g = 0; st == SLEY_OK && g < groups; g++)
        st = check_group(weight, g, integers);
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

sley_status sley_weights_check_gates(const sley_tensor *weight, const sley_tensor *up,
                                     int64_t groups)
{
    sley_status st = SLEY_OK;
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
