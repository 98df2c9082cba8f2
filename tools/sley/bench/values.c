#include "bench/values.h"

#include "files/input.h"

#include <string.h>

#define STRIP 64 /* columns */

sley_status values_select(struct arrays *matrices, struct pool *pool, const char *text)
{
    struct inputs inputs = {.pool = pool, .default_pattern = "*"};
    struct arrays all;
    sley_status st = inputs_select(&inputs, &all, text);
    if (st != SLEY_OK)
        return st;
    *matrices = (struct arrays){.items = all.items};
    for (int64_t i = 0; i < all.count; i++) {
        const sley_tensor *view = &all.items[i].view;
        if ((view->ndim == 2 || view->ndim == 3) && view_count(view, view->ndim) > 0)
            matrices->items[matrices->count++] = all.items[i];
    }
    return matrices->count > 0 ? SLEY_OK : sley_fail(SLEY_EINVAL, "%s names no matrix", text);
}

/* The checkpoint stores a column as a row. */
static int64_t columns_of(const struct array *array)
{
    return view_count(&array->view, array->view.ndim - 1);
}

static int64_t strips_in(int64_t columns)
{
    return (columns + STRIP - 1) / STRIP;
}

/* Column `column` of strip `strip`, counted through all the matrices. A short strip wraps round. */
static struct array source_column(const struct array *array, int64_t strip, int64_t column)
{
    for (; strip >= strips_in(columns_of(array)); array++)
        strip -= strips_in(columns_of(array));
    struct array source = *array;
    int64_t index = (strip * STRIP + column) % columns_of(array);
    if (source.view.ndim == 3) {
        source.view = view_index(source.view, index / array->view.shape[1]);
        index %= array->view.shape[1];
    }
    source.view = view_index(source.view, index);
    return source;
}

/* `columns` is scratch space for the strip as [width,K]. */
static sley_status fill_strip(const sley_tensor *dst, char *columns, const struct arrays *matrices,
                              int64_t strip)
{
    const int64_t k = dst->shape[0];
    const int64_t size = (int64_t)sley_dtype_size(dst->dtype);
    sley_status st = SLEY_OK;
    for (int64_t j = 0; j < dst->shape[1]; j++) {
        struct array source = source_column(matrices->items, strip, j);
        for (int64_t done = 0; done < k && st == SLEY_OK; done += source.view.shape[0]) {
            source.view.shape[0] = min64(source.view.shape[0], k - done);
            st = array_copy(columns + (j * k + done) * size, dst->dtype, &source);
        }
    }
    for (int64_t i = 0; i < k; i++) {
        for (int64_t j = 0; j < dst->shape[1]; j++) {
            char *to = (char *)dst->data + (i * dst->stride[0] + j * dst->stride[1]) * size;
            memcpy(to, columns + (j * k + i) * size, (size_t)size);
        }
    }
    return st;
}

sley_status values_fill(const sley_tensor *weights, const struct arrays *matrices, int rank,
                        int ranks)
{
    const int64_t n = weights->shape[2];
    const int64_t wanted = weights->shape[0] * strips_in(n);
    int64_t offered = 0;
    for (int64_t i = 0; i < matrices->count; i++)
        offered += strips_in(columns_of(&matrices->items[i]));
    struct pool pool = {0};
    char *columns = pool_alloc(&pool, STRIP * weights->shape[1], sley_dtype_size(weights->dtype));
    sley_status st = columns ? SLEY_OK : SLEY_ENOMEM;
    for (int64_t i = 0; i < wanted && st == SLEY_OK; i++) {
        int64_t first = i % strips_in(n) * STRIP;
        sley_tensor group = view_index(*weights, i / strips_in(n));
        sley_tensor dst = view_slice(group, 1, first, min64(STRIP, n - first));
        double place = ((double)i + (double)rank / ranks) / (double)wanted;
        st = fill_strip(&dst, columns, matrices, (int64_t)(place * (double)offered));
    }
    pool_release(&pool);
    return st;
}
