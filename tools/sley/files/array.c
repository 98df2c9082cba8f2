#include "files/array.h"

#include <inttypes.h>

#define CHUNK 512

bool view_extend(sley_tensor *view, int64_t length, int64_t *elements)
{
    if (view->ndim < SLEY_MAX_DIMS)
        view->shape[view->ndim] = length;
    view->ndim++;
    int64_t bound = 1;
    for (int d = 0; d < min64(view->ndim, SLEY_MAX_DIMS); d++)
        bound = times(bound, max64(view->shape[d], 1));
    *elements = times(*elements, length);
    return length >= 0 && max64(bound, *elements) <= ARRAY_MAX_ELEMENTS;
}

void view_make_dense(sley_tensor *view, bool row_major)
{
    int dims = (int)min64(view->ndim, SLEY_MAX_DIMS);
    int64_t stride = 1;
    for (int i = 0; i < dims; i++) {
        int d = row_major ? dims - 1 - i : i;
        view->stride[d] = stride;
        stride *= max64(view->shape[d], 1);
    }
}

int64_t view_count(const sley_tensor *view, int dims)
{
    int64_t count = 1;
    for (int d = 0; d < dims; d++)
        count *= view->shape[d];
    return count;
}

sley_tensor view_slice(sley_tensor view, int dim, int64_t start, int64_t length)
{
    view.shape[dim] = length;
    if (view_count(&view, view.ndim) > 0) {
        int64_t size = (int64_t)sley_dtype_size(view.dtype);
        view.data = (char *)view.data + start * view.stride[dim] * size;
    }
    return view;
}

sley_tensor view_index(sley_tensor view, int64_t index)
{
    view = view_slice(view, 0, index, 1);
    view.ndim--;
    for (int d = 0; d < view.ndim; d++) {
        view.shape[d] = view.shape[d + 1];
        view.stride[d] = view.stride[d + 1];
    }
    return view;
}

struct shape_text view_shape(const sley_tensor *view)
{
    struct shape_text shape = {"["};
    for (int d = 0; d < min64(view->ndim, SLEY_MAX_DIMS); d++)
        append(shape.text, sizeof shape.text, "%s%" PRId64, d ? ", " : "", view->shape[d]);
    append(shape.text, sizeof shape.text, "%s]", view->ndim > SLEY_MAX_DIMS ? ", ..." : "");
    return shape;
}

static sley_status copy_vector(char *dst, sley_dtype dtype, const sley_tensor *view, bool swapped)
{
    if (view->stride[0] == 1 && !swapped)
        return sley_convert(dst, dtype, view->data, view->dtype, (size_t)view->shape[0]);
    int64_t size = (int64_t)sley_dtype_size(view->dtype);
    sley_status st = SLEY_OK;
    for (int64_t done = 0; done < view->shape[0] && st == SLEY_OK; done += CHUNK) {
        char gathered[CHUNK * sizeof(double)];
        int64_t count = min64(CHUNK, view->shape[0] - done);
        for (int64_t i = 0; i < count; i++) {
            const char *element = (const char *)view->data + (done + i) * view->stride[0] * size;
            for (int64_t b = 0; b < size; b++)
                gathered[i * size + b] = element[swapped ? size - 1 - b : b];
        }
        st = sley_convert(dst + done * sley_dtype_size(dtype), dtype, gathered, view->dtype,
                          (size_t)count);
    }
    return st;
}

sley_status array_copy(void *dst, sley_dtype dtype, const struct array *array)
{
    const sley_tensor *view = &array->view;
    int64_t elements = view_count(view, view->ndim);
    if (elements == 0)
        return SLEY_OK;
    if (view->ndim == 1)
        return copy_vector(dst, dtype, view, array->swapped);
    int64_t step = elements / view->shape[0] * (int64_t)sley_dtype_size(dtype);
    struct array part = *array;
    sley_status st = SLEY_OK;
    for (int64_t i = 0; i < view->shape[0] && st == SLEY_OK; i++) {
        part.view = view_index(*view, i);
        st = array_copy((char *)dst + i * step, dtype, &part);
    }
    return st;
}
