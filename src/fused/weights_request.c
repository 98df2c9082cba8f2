#include "fused/weights_request.h"

#include "base/error.h"
#include "base/options.h"
#include "base/tensor.h"
#include "fused/weights.h"

#include <inttypes.h>
#include <stdio.h>

#define DEFAULT_INT4_BLOCK 128
#define WHOLE_COLUMN (INT64_C(1) << 60) /* as a block */

static sley_status check_format(const sley_weights_options *options)
{
    if (options->format < SLEY_WEIGHTS_AUTO || options->format > SLEY_WEIGHTS_INT4)
        return sley_fail(SLEY_EINVAL, "format is %" PRId64 ", which is not a format of weights",
                         options->format);
    if (options->gated != 0 && options->gated != 1)
        return sley_fail(SLEY_EINVAL, "gated is %" PRId64 "; it must be 0 or 1", options->gated);
    if (options->format < SLEY_WEIGHTS_INT8 && (options->block || options->scale || options->dtype))
        return sley_fail(SLEY_EINVAL, "%s is set, but the format is neither int8 nor int4",
                         options->block   ? "block"
                         : options->scale ? "scale"
                                          : "dtype");
    if (options->block != SLEY_PER_CHANNEL && (options->block < 0 || options->block % SLEY_CHUNK))
        return sley_fail(SLEY_EINVAL,
                         "block is %" PRId64 "; it must be a multiple of %d, or SLEY_PER_CHANNEL",
                         options->block, SLEY_CHUNK);
    if (options->dtype != 0 && options->dtype != SLEY_F32 && options->dtype != SLEY_F16 &&
        options->dtype != SLEY_BF16)
        return sley_fail(SLEY_EINVAL, "dtype is %" PRId64 "; it must be fp16, bf16 or fp32",
                         options->dtype);
    return SLEY_OK;
}

static sley_status check_companions(const sley_weights_options *options)
{
    if (options->gated && options->up)
        return sley_fail(
            SLEY_EINVAL,
            "both gated and up are set; gated is for weights that hold their up projections");
    if (options->offset && !options->scale)
        return sley_fail(SLEY_EINVAL, "offset is set, but scale is not");
    if (options->up_offset && !options->up_scale)
        return sley_fail(SLEY_EINVAL, "up_offset is set, but up_scale is not");
    if ((options->up && options->scale) != (options->up_scale != NULL))
        return sley_fail(SLEY_EINVAL, "up_scale must be set if up and scale are, and only then");
    return SLEY_OK;
}

static int64_t block_of(const sley_weights_options *options)
{
    if (options->format < SLEY_WEIGHTS_INT8)
        return 0;
    if (options->block == 0 && options->format == SLEY_WEIGHTS_INT4)
        return DEFAULT_INT4_BLOCK;
    return options->block > 0 ? sley_min(options->block, WHOLE_COLUMN) : WHOLE_COLUMN;
}

/* `views` is null, or scales or offsets for the request's weights. */
static sley_status check_scales(const struct sley_packing *request, const sley_tensor *views,
                                const char *name)
{
    for (int g = 0; views && g < request->groups; g++) {
        const sley_tensor *view = &views[g];
        const int64_t k = request->weight[g].shape[0], n = request->weight[g].shape[1];
        const int64_t rows = request->block == WHOLE_COLUMN ? 1 : sley_div_up(k, request->block);
        sley_status st = sley_tensor_check(view, name, g);
        if (st != SLEY_OK)
            return st;
        if (!sley_dtype_is_matmul(view->dtype))
            return sley_fail(SLEY_EINVAL, "%s[%d] is %s; it must be fp16, bf16 or fp32", name, g,
                             sley_dtype_name(view->dtype));
        if (view->ndim < 1 || view->ndim > 2)
            return sley_fail(SLEY_EINVAL, "%s[%d] has %d dimensions; it must have 1 or 2", name, g,
                             view->ndim);
        const int64_t given_rows = sley_tensor_count(view, view->ndim - 1);
        if (view->shape[view->ndim - 1] != n || given_rows != rows)
            return sley_fail(SLEY_EINVAL,
                             "%s[%d] must be [%" PRId64 ",%" PRId64 "], not [%" PRId64 ",%" PRId64
                             "]: K is %" PRId64 ", and a block has %" PRId64 " rows",
                             name, g, rows, n, given_rows, view->shape[view->ndim - 1], k,
                             sley_min(request->block, k));
    }
    return SLEY_OK;
}

static sley_status check_views(const struct sley_packing *request)
{
    const sley_weights_options *options = &request->options;
    sley_status st = sley_weights_check(request->weight, request->groups, options->scale != NULL);
    if (st == SLEY_OK && request->gated)
        st = sley_weights_check_gates(request->weight, options->up, request->groups);
    if (st == SLEY_OK)
        st = check_scales(request, options->scale, "scale");
    if (st == SLEY_OK)
        st = check_scales(request, options->offset, "offset");
    if (st == SLEY_OK)
        st = check_scales(request, options->up_scale, "up_scale");
    if (st == SLEY_OK)
        st = check_scales(request, options->up_offset, "up_offset");
    if (st == SLEY_OK && options->format == SLEY_WEIGHTS_LOSSLESS &&
        request->weight->dtype != SLEY_BF16)
        return sley_fail(SLEY_EINVAL, "the weights are %s; only bf16 has a lossless format",
                         sley_dtype_name(request->weight->dtype));
    return st;
}

sley_status sley_packing_read(struct sley_packing *request, const sley_tensor *weight, int groups,
                              const sley_weights_options *given)
{
    *request = (struct sley_packing){.weight = weight, .groups = groups};
    sley_weights_options *options = &request->options;
    sley_status st = sley_options_read(options, sizeof *options, given, "sley_weights_options");
    if (st == SLEY_OK)
        st = check_format(options);
    if (st == SLEY_OK)
        st = check_companions(options);
    if (st != SLEY_OK)
        return st;
    request->gated = options->gated || options->up;
    request->block = block_of(options);
    st = check_views(request);
    if (st == SLEY_OK)
        request->dtype = options->dtype ? (sley_dtype)options->dtype
                                        : (options->scale ? options->scale : weight)->dtype;
    return st;
}

/* One of the request's lists, or its twin for the up projections, as a matrix. */
static struct sley_gemm_weights matrix_of(const struct sley_packing *request,
                                          const sley_tensor *views, const sley_tensor *up_views,
                                          int index)
{
    const bool is_up = index >= request->groups;
    const sley_tensor *list = is_up && request->options.up ? up_views : views;
    if (!list)
        return (struct sley_gemm_weights){0};
    sley_tensor view = list[index % request->groups];
    if (request->gated && !request->options.up)
        view = sley_view_half(&view, is_up);
    if (view.ndim == 1) {
        view.shape[1] = view.shape[0];
        view.stride[1] = view.stride[0];
        view.shape[0] = 1;
    }
    return sley_weights_in_place(&view);
}

struct sley_quantise_source sley_packing_source(const struct sley_packing *request, int index)
{
    const sley_weights_options *options = &request->options;
    return (struct sley_quantise_source){
        .values = matrix_of(request, request->weight, options->up, index),
        .scale = matrix_of(request, options->scale, options->up_scale, index),
        .offset = matrix_of(request, options->offset, options->up_offset, index),
        .block = request->block};
}

void sley_packing_name(const struct sley_packing *request, int index, char *name, size_t size)
{
    const char *list = index < request->groups ? "weight"
                       : request->options.up   ? "up"
                                               : "the second half of weight";
    snprintf(name, size, "%s[%d]", list, index % request->groups);
}
