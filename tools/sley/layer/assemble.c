#include "layer/assemble.h"

#include <inttypes.h>
#include <string.h>

/* How messages show a tensor. */
#define TENSOR "\"%.200s\" %s"
#define TENSOR_OF(array) (array)->name, view_shape(&(array)->view).text

/* A length, counting from the last dimension, which is 1. */
static int64_t from_end(const struct array *array, int place)
{
    return array->view.shape[array->view.ndim - place];
}

/* The product of the lengths before the last `dims`. */
static int64_t leading(const struct array *array, int dims)
{
    return view_count(&array->view, array->view.ndim - dims);
}

static sley_status check_x(const struct arrays *x)
{
    if (x->count > 1)
        return sley_fail(SLEY_EINVAL,
                         "--x must be one tensor, but matches %" PRId64
                         ": \"%.200s\", \"%.200s\"%s",
                         x->count, x->items[0].name, x->items[1].name, x->count > 2 ? ", ..." : "");
    if (x->items->view.ndim == 0)
        return sley_fail(SLEY_EINVAL, "x \"%.200s\" is a scalar", x->items->name);
    return SLEY_OK;
}

static sley_status count_groups(int *groups, const struct arrays *weights)
{
    const struct array *first = weights->items;
    int64_t count = 0;
    for (const struct array *weight = first; weight < first + weights->count; weight++) {
        if (weight->view.ndim != 2 && weight->view.ndim != 3)
            return sley_fail(SLEY_EINVAL,
                             "weight " TENSOR " is neither a matrix nor a 3-D stack of them",
                             TENSOR_OF(weight));
        if (from_end(weight, 1) != from_end(first, 1) || from_end(weight, 2) != from_end(first, 2))
            return sley_fail(SLEY_EINVAL,
                             "weights " TENSOR " and " TENSOR " differ in shape; the groups share "
                             "one x and one y, so narrow the glob",
                             TENSOR_OF(first), TENSOR_OF(weight));
        count += leading(weight, 2);
    }
    if (count < 1 || count > SLEY_MAX_GROUPS)
        return sley_fail(SLEY_EINVAL, "the weights make %" PRId64 " groups; there must be 1 to %d",
                         count, SLEY_MAX_GROUPS);
    *groups = (int)count;
    return SLEY_OK;
}

static sley_status choose_layout(enum layout *layout, const struct array *x,
                                 const struct array *weight)
{
    int64_t k = from_end(x, 1);
    bool fits_kn = from_end(weight, 2) == k;
    bool fits_nk = from_end(weight, 1) == k;
    if (!fits_kn && !fits_nk)
        return sley_fail(SLEY_EINVAL,
                         "x " TENSOR " has K = %" PRId64
                         ", which fits neither side of weight " TENSOR,
                         TENSOR_OF(x), k, TENSOR_OF(weight));
    if (*layout == LAYOUT_UNKNOWN && fits_kn && fits_nk)
        return sley_fail(SLEY_EINVAL,
                         "weight " TENSOR " is square, so give --layout nk for x @ w.T (as in "
                         "PyTorch's Linear) or --layout kn for x @ w (as in GPT-2)",
                         TENSOR_OF(weight));
    if (*layout == LAYOUT_UNKNOWN)
        *layout = fits_kn ? LAYOUT_KN : LAYOUT_NK;
    if (!(*layout == LAYOUT_KN ? fits_kn : fits_nk))
        return sley_fail(SLEY_EINVAL,
                         "x has K = %" PRId64 ", so weight " TENSOR " fits only --layout %s", k,
                         TENSOR_OF(weight), fits_kn ? "kn" : "nk");
    return SLEY_OK;
}

static sley_status choose_dtype(sley_dtype *dtype, const struct arrays *weights)
{
    if (*dtype != SLEY_DTYPE_NONE)
        return SLEY_OK;
    const struct array *first = weights->items;
    for (const struct array *weight = first; weight < first + weights->count; weight++) {
        if (weight->view.dtype != first->view.dtype)
            return sley_fail(SLEY_EINVAL,
                             "weight \"%.200s\" is %s, but \"%.200s\" is %s; choose with --dtype",
                             first->name, first->type, weight->name, weight->type);
    }
    *dtype = first->view.dtype == SLEY_F64 ? SLEY_F32 : first->view.dtype;
    return SLEY_OK;
}

static sley_status cut_rows(struct layer *layer, const struct ingredients *given)
{
    const struct array *x = given->x.items;
    int64_t m = leading(x, 1);
    if (given->row_counts == 0) {
        layer->rows[0] = m;
        if (layer->groups == 1)
            return SLEY_OK;
        return sley_fail(SLEY_EINVAL,
                         "the weights make %d groups, so give --rows: %d counts, separated by "
                         "commas, that add up to the %" PRId64 " row%s of x",
                         layer->groups, layer->groups, m, plural(m));
    }
    if (given->row_counts != layer->groups)
        return sley_fail(SLEY_EINVAL, "--rows has %d count%s, but the weights make %d group%s",
                         given->row_counts, plural(given->row_counts), layer->groups,
                         plural(layer->groups));
    int64_t total = 0;
    for (int g = 0; g < layer->groups; g++) {
        layer->rows[g] = given->rows[g];
        total += given->rows[g];
    }
    if (total != m)
        return sley_fail(SLEY_EINVAL,
                         "--rows adds up to %" PRId64 ", but x " TENSOR " has %" PRId64 " row%s",
                         total, TENSOR_OF(x), m, plural(m));
    return SLEY_OK;
}

static sley_status take_biases(struct layer *layer, struct pool *pool, const struct arrays *biases,
                               int64_t n)
{
    int64_t count = 0;
    for (const struct array *bias = biases->items; bias < biases->items + biases->count; bias++) {
        if (bias->view.ndim == 0 || from_end(bias, 1) != n)
            return sley_fail(SLEY_EINVAL, "bias " TENSOR " does not fit the weights' N = %" PRId64,
                             TENSOR_OF(bias), n);
        count += leading(bias, 1);
    }
    if (count != layer->groups)
        return sley_fail(SLEY_EINVAL,
                         "--bias gives %" PRId64 " vector%s, but the weights make %d group%s, and "
                         "each needs its own",
                         count, plural(count), layer->groups, plural(layer->groups));
    float *values = pool_alloc(pool, count * n, sizeof *values);
    if (!values)
        return SLEY_ENOMEM;
    layer->bias = values;
    sley_status st = SLEY_OK;
    for (int64_t i = 0; i < biases->count && st == SLEY_OK; i++) {
        st = array_copy(values, SLEY_F32, &biases->items[i]);
        values += leading(&biases->items[i], 0);
    }
    return st;
}

/* A view of `array` in `dtype`: in place if possible and not `copy`, or else dense. */
static sley_status view_as(sley_tensor *view, struct pool *pool, const struct array *array,
                           sley_dtype dtype, bool copy)
{
    *view = array->view;
    if (view->dtype == dtype && !array->swapped && !copy)
        return SLEY_OK;
    view->dtype = dtype;
    view->data = pool_alloc(pool, leading(array, 0), sley_dtype_size(dtype));
    view_make_dense(view, true);
    return view->data ? array_copy(view->data, dtype, array) : SLEY_ENOMEM;
}

static sley_status take_x(struct layer *layer, struct pool *pool, const struct array *x,
                          sley_dtype dtype)
{
    sley_tensor row_major = x->view;
    view_make_dense(&row_major, true);
    bool reorder = memcmp(row_major.stride, x->view.stride, sizeof row_major.stride) != 0;
    sley_status st = view_as(&row_major, pool, x, dtype, reorder);
    layer->x = sley_matrix(row_major.data, dtype, leading(x, 1), from_end(x, 1));
    return st;
}

static sley_status take_weights(struct layer *layer, struct pool *pool,
                                const struct arrays *weights, enum layout layout)
{
    layer->weights = pool_alloc(pool, layer->groups, sizeof *layer->weights);
    if (!layer->weights)
        return SLEY_ENOMEM;
    sley_tensor *next = layer->weights;
    for (int64_t i = 0; i < weights->count; i++) {
        sley_tensor view;
        sley_status st = view_as(&view, pool, &weights->items[i], layer->x.dtype, false);
        if (st != SLEY_OK)
            return st;
        if (layout == LAYOUT_NK)
            view = sley_transposed(view);
        for (int64_t g = 0; g < leading(&weights->items[i], 2); g++)
            *next++ = view.ndim == 3 ? view_index(view, g) : view;
    }
    return SLEY_OK;
}

sley_status layer_assemble(struct layer *layer, struct pool *pool, const struct ingredients *given)
{
    const struct array *weight = given->weights.items;
    enum layout layout = given->layout;
    sley_dtype dtype = given->dtype;
    *layer = (struct layer){0};
    sley_status st = check_x(&given->x);
    if (st == SLEY_OK)
        st = count_groups(&layer->groups, &given->weights);
    if (st == SLEY_OK)
        st = choose_layout(&layout, given->x.items, weight);
    if (st == SLEY_OK)
        st = choose_dtype(&dtype, &given->weights);
    if (st == SLEY_OK)
        st = cut_rows(layer, given);
    if (st == SLEY_OK && given->biases.count > 0)
        st =
            take_biases(layer, pool, &given->biases, from_end(weight, layout == LAYOUT_KN ? 1 : 2));
    if (st == SLEY_OK)
        st = take_x(layer, pool, given->x.items, dtype);
    return st == SLEY_OK ? take_weights(layer, pool, &given->weights, layout) : st;
}
