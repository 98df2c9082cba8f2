/* A tensor as a file stores it. */
#ifndef SLEY_TOOL_FILES_ARRAY_H
#define SLEY_TOOL_FILES_ARRAY_H

#include "util.h"

#define ARRAY_MAX_ELEMENTS (INT64_C(1) << 48)

struct array {
    const char *name; /* the tensor's; for a .npy file, the file's */
    const char *type; /* as the file spells it */
    /* Into the mapped file. `dtype` is SLEY_DTYPE_NONE unless the type is a float of 16 bits or
     * more. `ndim` may pass SLEY_MAX_DIMS, and the shape is then cut short. */
    sley_tensor view;
    bool swapped; /* the bytes of each element are in the other order than this machine's */
};

struct arrays {
    struct array *items;
    int64_t count;
};

static inline bool host_is_big_endian(void)
{
    return __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__;
}

/* Give `view` one more dimension, and multiply it into `elements`, which starts at 1. False if the
 * length is negative, or the lengths other than 0 multiply to more than ARRAY_MAX_ELEMENTS. */
bool view_extend(sley_tensor *view, int64_t length, int64_t *elements);

/* Set the strides of a dense view: row-major, or else column-major. */
void view_make_dense(sley_tensor *view, bool row_major);

/* The product of the first `dims` lengths. */
int64_t view_count(const sley_tensor *view, int dims);

/* `view` with dimension `dim` cut to `length` indices from `start`. */
sley_tensor view_slice(sley_tensor view, int dim, int64_t start, int64_t length);

/* `view` at one index of its first dimension, which it loses. */
sley_tensor view_index(sley_tensor view, int64_t index);

/* A shape as "[2, 3]", for messages. */
struct shape_text {
    char text[24 * SLEY_MAX_DIMS];
};
struct shape_text view_shape(const sley_tensor *view);

/* Convert `array`, of one dimension or more, into `dst`: dense, row-major, and of `dtype`. */
sley_status array_copy(void *dst, sley_dtype dtype, const struct array *array);

#endif
