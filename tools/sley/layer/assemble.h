/* From the tensors that a user picked to a layer. Where they could mean two things, ask. */
#ifndef SLEY_TOOL_LAYER_ASSEMBLE_H
#define SLEY_TOOL_LAYER_ASSEMBLE_H

#include "files/array.h"
#include "layer/layer.h"

/* In the order of the choices of --layout. */
enum layout {
    LAYOUT_UNKNOWN,
    LAYOUT_KN,
    LAYOUT_NK
};

struct ingredients {
    struct arrays x, weights;
    struct arrays biases; /* may be empty */
    enum layout layout;
    sley_dtype dtype; /* SLEY_DTYPE_NONE takes the weights' */
    int row_counts;   /* 0 if none were given */
    int64_t rows[SLEY_MAX_GROUPS];
};

/* Check every shape, and only then convert what needs it, into `pool`. The rest stays mapped. */
sley_status layer_assemble(struct layer *layer, struct pool *pool, const struct ingredients *given);

#endif
