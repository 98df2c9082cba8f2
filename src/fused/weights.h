/* Weights as the kernels take them, in place or packed. */
#ifndef SLEY_FUSED_WEIGHTS_H
#define SLEY_FUSED_WEIGHTS_H

#include "kernel/gemm.h"

#include <sley/weights.h>

struct sley_weights {
    const struct sley_family *family;
    sley_weights_format format; /* of lossless weights, some matrices may be plain */
    void *arena;
    size_t bytes;
    int groups;
    bool gated; /* the groups' up projections follow their gates */
    struct sley_gemm_weights group[];
};

/* Refuse a list of views that cannot be the weights of `groups` groups: floating ones, or
 * `integers`. */
sley_status sley_weights_check(const sley_tensor *weight, int64_t groups, bool integers);

/* Then refuse them as gates: with `up` beside them, or if that is null within them. */
sley_status sley_weights_check_gates(const sley_tensor *weight, const sley_tensor *up,
                                     int64_t groups);

struct sley_gemm_weights sley_weights_in_place(const sley_tensor *view);

/* The first half of a view's columns, or the second. */
sley_tensor sley_view_half(const sley_tensor *view, bool second);

/* Matrix `index` of checked, gated weights, counting all the gates and then the up projections. */
struct sley_gemm_weights sley_weights_gated(const sley_tensor *weight, const sley_tensor *up,
                                            int groups, int index);

#endif
