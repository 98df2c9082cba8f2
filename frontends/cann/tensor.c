#include "tensor.h"

#include <stdio.h>

#define MAX_ENTRIES (UINT64_C(1) << 24)

struct tensor_object {
    struct cann_object object;
    struct cann_tensor tensor;
};

static const struct type {
    const char *name;
    size_t bytes;
    sley_dtype dtype;
} types[] = {
    [ACL_FLOAT] = {"FLOAT", 4, SLEY_F32},
    [ACL_FLOAT16] = {"FLOAT16", 2, SLEY_F16},
    [ACL_BF16] = {"BF16", 2, SLEY_BF16},
    [ACL_DOUBLE] = {"DOUBLE", 8, SLEY_F64},
    [ACL_INT4] = {"INT4", 1, SLEY_DTYPE_NONE},
    [ACL_INT8] = {"INT8", 1, SLEY_I8},
    [ACL_INT16] = {"INT16", 2, SLEY_I16},
    [ACL_INT32] = {"INT32", 4, SLEY_I32},
    [ACL_INT64] = {"INT64", 8, SLEY_I64},
    [ACL_UINT8] = {"UINT8", 1, SLEY_U8},
    [ACL_UINT16] = {"UINT16", 2, SLEY_U16},
    [ACL_UINT32] = {"UINT32", 4, SLEY_U32},
    [ACL_UINT64] = {"UINT64", 8, SLEY_U64},
    [ACL_BOOL] = {"BOOL", 1, SLEY_DTYPE_NONE},
    [ACL_COMPLEX64] = {"COMPLEX64", 8, SLEY_DTYPE_NONE},
    [ACL_COMPLEX128] = {"COMPLEX128", 16, SLEY_DTYPE_NONE},
    [ACL_HIFLOAT8] = {"HIFLOAT8", 1, SLEY_DTYPE_NONE},
    [ACL_FLOAT8_E5M2] = {"FLOAT8_E5M2", 1, SLEY_DTYPE_NONE},
    [ACL_FLOAT8_E4M3FN] = {"FLOAT8_E4M3FN", 1, SLEY_DTYPE_NONE},
    [ACL_FLOAT4_E2M1] = {"FLOAT4_E2M1", 1, SLEY_DTYPE_NONE},
    [ACL_FLOAT4_E1M2] = {"FLOAT4_E1M2", 1, SLEY_DTYPE_NONE},
};

static struct type type_of(aclDataType type)
{
    return (size_t)type < CANN_COUNT(types) ? types[type] : (struct type){0};
}

size_t aclDataTypeSize(aclDataType dataType)
{
    return type_of(dataType).bytes;
}

static struct cann_text name_or_number(const char *name, int number)
{
    struct cann_text words;
    if (name)
        snprintf(words.text, sizeof words.text, "%s", name);
    else
        snprintf(words.text, sizeof words.text, "undefined (%d)", number);
    return words;
}

struct cann_text cann_type_text(aclDataType type)
{
    return name_or_number(type_of(type).name, type);
}

struct cann_text cann_format_text(aclFormat format)
{
    static const char *const names[] = {
        [ACL_FORMAT_NCHW] = "NCHW",   [ACL_FORMAT_NHWC] = "NHWC",
        [ACL_FORMAT_ND] = "ND",       [ACL_FORMAT_FRACTAL_NZ] = "FRACTAL_NZ",
        [ACL_FORMAT_NCDHW] = "NCDHW", [ACL_FORMAT_NCL] = "NCL",
    };
    return name_or_number((size_t)format < CANN_COUNT(names) ? names[format] : NULL, format);
}

struct cann_text cann_shape_text(const sley_tensor *view)
{
    struct cann_text words = {"["};
    size_t used = 1;
    for (int d = 0; d < view->ndim; d++)
        used += (size_t)snprintf(words.text + used, sizeof words.text - used, "%s%" PRId64,
                                 d ? ", " : "", view->shape[d]);
    snprintf(words.text + used, sizeof words.text - used, "]");
    return words;
}

bool cann_tensor_is_nd(const struct cann_tensor *tensor)
{
    int ndim = tensor->view.ndim;
    aclFormat format = tensor->format;
    return format == ACL_FORMAT_ND || (format == ACL_FORMAT_NCL && ndim == 3) ||
           (format == ACL_FORMAT_NCHW && ndim == 4) || (format == ACL_FORMAT_NCDHW && ndim == 5);
}

/* The next two return false if a number overflows. */
static bool set_strides(sley_tensor *view, const int64_t *strides)
{
    int64_t dense = 1;
    for (int d = view->ndim - 1; d >= 0; d--) {
        view->stride[d] = strides ? strides[d] : dense;
        if (__builtin_mul_overflow(dense, view->shape[d] ? view->shape[d] : 1, &dense))
            return false;
    }
    return true;
}

static bool place(struct cann_tensor *tensor, char *data, int64_t offset)
{
    sley_tensor *view = &tensor->view;
    int64_t unit = (int64_t)aclDataTypeSize(tensor->type);
    int64_t below = 0; /* bytes from the first element to the lowest, and to the highest's end */
    int64_t above = unit;
    bool empty = false;
    bool overflow = __builtin_mul_overflow(offset, unit, &offset);
    for (int d = 0; d < view->ndim; d++) {
        int64_t reach;
        empty |= view->shape[d] == 0;
        overflow |= __builtin_mul_overflow(view->shape[d] - 1, view->stride[d], &reach);
        overflow |= __builtin_mul_overflow(reach, unit, &reach);
        int64_t *side = reach < 0 ? &below : &above;
        overflow |= __builtin_add_overflow(*side, reach, side);
    }
    overflow |= __builtin_add_overflow(offset, below, &below);
    overflow |= __builtin_add_overflow(offset, above, &above);
    if (overflow)
        return false;
    /* Taking in `data` ties the view to its allocation, however far the offset throws it. */
    below = below < 0 ? below : 0;
    above = above > 0 ? above : 0;
    tensor->span = empty ? 0 : (size_t)above - (size_t)below;
    view->data = data ? data + offset : NULL;
    tensor->lowest = data && !empty ? data + below : NULL;
    return true;
}

aclTensor *aclCreateTensor(const int64_t *dims, uint64_t ndims, aclDataType dataType,
                           const int64_t *strides, int64_t offset, aclFormat format,
                           const int64_t *storageDims, uint64_t nStorageDims, void *data)
{
    /* Programs differ on whether these cover the offset. Allocations bound a view exactly. */
    (void)storageDims;
    (void)nStorageDims;
    if (ndims > SLEY_MAX_DIMS)
        return CANN_FAIL(NULL, "ndims is %" PRIu64 "; it must be at most %d", ndims, SLEY_MAX_DIMS);
    if (ndims > 0 && CANN_MISSING(dims))
        return NULL;
    struct cann_tensor tensor = {.view = {.dtype = type_of(dataType).dtype, .ndim = (int32_t)ndims},
                                 .type = dataType,
                                 .format = format};
    for (int d = 0; d < tensor.view.ndim; d++) {
        if (dims[d] < 0)
            return CANN_FAIL(NULL, "dims[%d] is %" PRId64 "; it must not be negative", d, dims[d]);
        tensor.view.shape[d] = dims[d];
    }
    if (!set_strides(&tensor.view, strides) || !place(&tensor, data, offset))
        return CANN_FAIL(NULL,
                         "a tensor of shape %s, with its strides and offset, overflows 64 bits",
                         cann_shape_text(&tensor.view).text);
    struct tensor_object *made = cann_new(CANN_TENSOR, sizeof *made, NULL);
    if (!made)
        return NULL;
    made->tensor = tensor;
    return cann_publish(made);
}

sley_status cann_tensor_read(struct cann_tensor *tensor, const aclTensor *handle, const char *name)
{
    struct tensor_object *held = cann_hold(handle, CANN_TENSOR, name);
    if (!held)
        return SLEY_EINVAL;
    *tensor = held->tensor;
    cann_release(held);
    return SLEY_OK;
}

static bool check_entries(const void *entries, uint64_t count)
{
    if (count > MAX_ENTRIES)
        return CANN_FAIL(false, "count is %" PRIu64 "; it must be at most %" PRIu64, count,
                         MAX_ENTRIES);
    return count == 0 || !CANN_MISSING(entries);
}

/* A tensor may be in the list twice, or in another list that went first. */
static void finish_list(void *object)
{
    const struct cann_tensor_list *list = object;
    for (int64_t i = 0; i < list->count; i++)
        cann_destroy(list->tensors[i], CANN_TENSOR, NULL);
}

aclTensorList *aclCreateTensorList(const aclTensor *const *tensors, uint64_t count)
{
    if (!check_entries(tensors, count))
        return NULL;
    struct cann_tensor_list *list =
        cann_new(CANN_TENSOR_LIST, sizeof *list + count * sizeof(aclTensor *), finish_list);
    if (!list)
        return NULL;
    for (; list->count < (int64_t)count; list->count++)
        list->tensors[list->count] = tensors[list->count];
    return cann_publish(list);
}

aclIntArray *aclCreateIntArray(const int64_t *values, uint64_t count)
{
    if (!check_entries(values, count))
        return NULL;
    struct cann_int_array *array =
        cann_new(CANN_INT_ARRAY, sizeof *array + count * sizeof *values, NULL);
    if (!array)
        return NULL;
    for (; array->count < (int64_t)count; array->count++)
        array->values[array->count] = values[array->count];
    return cann_publish(array);
}

static aclnnStatus destroy(const void *handle, enum cann_kind kind, const char *name)
{
    return handle ? cann_aclnn_status(cann_destroy(handle, kind, name)) : ACLNN_SUCCESS;
}

aclnnStatus aclDestroyTensor(const aclTensor *tensor)
{
    return destroy(tensor, CANN_TENSOR, "tensor");
}

aclnnStatus aclDestroyTensorList(const aclTensorList *list)
{
    return destroy(list, CANN_TENSOR_LIST, "list");
}

aclnnStatus aclDestroyIntArray(const aclIntArray *array)
{
    return destroy(array, CANN_INT_ARRAY, "array");
}

aclnnStatus aclDestroyAclOpExecutor(aclOpExecutor *executor)
{
    return destroy(executor, CANN_EXECUTOR, "executor");
}
