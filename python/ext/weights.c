#include "weights.h"

#include "array.h"
#include "module.h"
#include "take.h"
#include "view.h"

#include <inttypes.h>
#include <string.h>

static void destroy_weights(void *packed)
{
    sley_weights_destroy(packed);
}

static const struct kind weights_kind = {"set of packed weights", destroy_weights};

static const sley_tensor *unstack(struct call *call, const sley_tensor *given, int ndim,
                                  int64_t *count)
{
    if (!given || *count != 1 || given->ndim != ndim + 1)
        return given;
    if (given->shape[0] > SLEY_MAX_GROUPS) {
        call_refuse(call, "a stack has %" PRId64 " groups; the limit is %d", given->shape[0],
                    SLEY_MAX_GROUPS);
        return given;
    }
    *count = given->shape[0];
    sley_tensor *views = call_alloc(call, *count, sizeof *views);
    ptrdiff_t step = given->stride[0] * (ptrdiff_t)sley_dtype_size(given->dtype);
    for (int64_t g = 0; views && g < *count; g++) {
        views[g] = *given;
        views[g].data = given->data ? (char *)given->data + g * step : NULL;
        views[g].ndim = ndim;
        memcpy(views[g].shape, given->shape + 1, ndim * sizeof(int64_t));
        memcpy(views[g].stride, given->stride + 1, ndim * sizeof(int64_t));
    }
    return views;
}

const sley_tensor *take_stack(struct call *call, const char *name, int ndim, int64_t *count)
{
    return unstack(call, take_tensors(call, name, READ, count), ndim, count);
}

static const sley_tensor *one_each(struct call *call, const char *name, const sley_tensor *views,
                                   int64_t count, int64_t groups)
{
    if (views && count != groups)
        call_refuse(call, "%s has %" PRId64 " arrays, but there are %" PRId64 " groups", name,
                    count, groups);
    return views;
}

const sley_tensor *take_for_groups(struct call *call, const char *name, int ndim, int64_t groups)
{
    int64_t count = 0;
    const sley_tensor *views = take_stack(call, name, ndim, &count);
    return one_each(call, name, views, count, groups);
}

/* Matrices or, per channel, vectors: so one matrix for several groups is a stack of vectors. */
static const sley_tensor *take_scales(struct call *call, const char *name, int64_t groups)
{
    int64_t count = 0;
    const sley_tensor *views = take_stack(call, name, 2, &count);
    if (groups > 1)
        views = unstack(call, views, 1, &count);
    return one_each(call, name, views, count, groups);
}

struct handle *take_packed(struct call *call)
{
    if (call->args == call->end || !as_handle(*call->args))
        return NULL;
    struct handle *packed = take_handle(call, &weights_kind);
    if (packed)
        call_keep(call, view_new(NULL, 0, SLEY_U8, &packed->base));
    return packed;
}

FUNCTION(weights_pack)
{
    sley_weights_options options = {.size = sizeof options};
    int64_t groups = 0;
    const sley_tensor *weight = take_stack(call, "weight", 2, &groups);
    options.up = take_for_groups(call, "up", 2, groups);
    options.gated = take_int(call, "gated");
    options.format = take_int(call, "format");
    options.block = take_int64(call, "block");
    options.dtype = take_int(call, "dtype");
    options.scale = take_scales(call, "scale", groups);
    options.offset = take_scales(call, "offset", groups);
    options.up_scale = take_scales(call, "up_scale", groups);
    options.up_offset = take_scales(call, "up_offset", groups);
    sley_weights *packed = NULL;
    int count = groups < INT_MAX ? (int)groups : INT_MAX;
    if (!SUCCEEDS(call, sley_weights_pack(&packed, weight, count, &options)))
        return NULL;
    struct handle *handle = handle_new(&weights_kind, packed, NULL, NULL);
    if (handle)
        handle->groups = groups;
    return (PyObject *)handle;
}

FUNCTION(weights_info)
{
    const struct handle *handle = take_handle(call, &weights_kind);
    if (!handle)
        return NULL;
    return Py_BuildValue("(Lin)", (long long)handle->groups,
                         (int)sley_weights_format_of(handle->object),
                         (Py_ssize_t)sley_weights_bytes(handle->object));
}

FUNCTION(weights_unpack)
{
    const sley_weights *packed = object_of(take_handle(call, &weights_kind));
    sley_tensor dst = take_tensor(call, "dst", WRITE);
    int group = take_int(call, "group");
    return RUN(call, sley_weights_unpack(packed, &dst, group));
}

PyMethodDef weights_functions[] = {
    ENTRY(weights_pack), ENTRY(weights_info), ENTRY(weights_unpack), {0}};
