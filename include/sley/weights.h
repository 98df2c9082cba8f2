/* Weights, copied once into the order that the kernels read, and in fewer bytes if asked. */
#ifndef SLEY_WEIGHTS_H
#define SLEY_WEIGHTS_H

#include <sley/tensor.h>

#define SLEY_MAX_GROUPS 1024

/* The weights of all groups. With them, a row's result does not depend on the other rows, unless
 * oneDNN is in use: see sley_onednn_info(). Any number of plans and threads may share one. */
typedef struct sley_weights sley_weights;

typedef enum sley_weights_format {
    SLEY_WEIGHTS_AUTO = 0,     /* plain or lossless, whichever is likely to be faster */
    SLEY_WEIGHTS_PLAIN = 1,    /* the values as they are */
    SLEY_WEIGHTS_LOSSLESS = 2, /* bf16 in about 12 bits; with Sley's kernels, the bits of plain */
    /* Integers q, which stand for q * scale + offset. Short runs of each row of x are scaled and
     * rounded to integers of twice as many bits, and the products are summed exactly. */
    SLEY_WEIGHTS_INT8 = 3,
    SLEY_WEIGHTS_INT4 = 4
} sley_weights_format;

/* As `block`: one scale and offset for each column. */
#define SLEY_PER_CHANNEL (-1)

typedef struct sley_weights_options {
    size_t size;    /* sizeof(sley_weights_options) */
    int64_t format; /* a sley_weights_format */
    /* For plans with an activation, one of: 1, if each view is [K,2N] with the gate's columns
     * first; or the up projections, which make the views the gates. */
    int64_t gated;
    const sley_tensor *up;

    /* The rest is only for int8 and int4. */

    /* The rows of K that share a scale and an offset in each column: a multiple of 32, which need
     * not divide K, or SLEY_PER_CHANNEL. The default is per channel for int8, and 128 for int4. */
    int64_t block;
    /* Null to have floating weights rounded here. Otherwise the weights are the integers, one to a
     * byte, as int8 or uint8: for int4, from -8 to 7 or from 0 to 15. Each group then has a
     * [ceil(K / block),N] view of scales in fp16, bf16 or fp32; per channel, [1,N] or [N]. */
    const sley_tensor *scale;
    const sley_tensor *offset;               /* null for zeros, or views like those of `scale` */
    const sley_tensor *up_scale, *up_offset; /* the same for `up` */
    /* The sley_dtype of x, which then counts as the weights' type. The default is the type of the
     * floating weights, or else of the scales. */
    int64_t dtype;
} sley_weights_options;

/* Pack `groups` [K,N] views of one type: fp16, bf16 or fp32, or integers with `scale`. Weights to
 * be rounded must be finite. The sources are not used again. */
SLEY_API sley_status sley_weights_pack(sley_weights **packed, const sley_tensor *weight, int groups,
                                       const sley_weights_options *options);

/* Free them, once every run that uses them has finished, queued ones included, and no plan that
 * uses them will run again. Null is ignored. */
SLEY_API void sley_weights_destroy(sley_weights *packed);

/* Their size. A last huge page may add up to an eighth. */
SLEY_API size_t sley_weights_bytes(const sley_weights *packed);

/* The format that they are in, which is SLEY_WEIGHTS_AUTO only for null. Weights that the lossless
 * format would not make smaller stay plain. */
SLEY_API sley_weights_format sley_weights_format_of(const sley_weights *packed);

/* Write the values that a group's weights stand for into `dst`: fp32 [K,N] in host memory, or if
 * they are gated [K,2N], with the gate's columns first. */
SLEY_API sley_status sley_weights_unpack(const sley_weights *packed, const sley_tensor *dst,
                                         int group);

#endif
