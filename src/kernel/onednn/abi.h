/* The part of oneDNN 3's C interface that Sley calls. It is declared here so that a build needs
 * nothing of oneDNN, and any Sley can use one that is installed later. */
#ifndef SLEY_KERNEL_ONEDNN_ABI_H
#define SLEY_KERNEL_ONEDNN_ABI_H

#include <stddef.h>
#include <stdint.h>

enum {
    DNNL_SUCCESS = 0,
    DNNL_UNIMPLEMENTED = 3,

    DNNL_RUNTIME_SEQUENTIAL = 1,
    DNNL_RUNTIME_OPENMP = 2,

    DNNL_ENGINE_CPU = 1,
    DNNL_STREAM_IN_ORDER = 1,
    DNNL_SCRATCHPAD_USER = 1,
    DNNL_FPMATH_STRICT = 0,

    DNNL_F16 = 1,
    DNNL_BF16 = 2,
    DNNL_F32 = 3,

    DNNL_TAG_AB = 3,
    DNNL_TAG_BA16A64B2A = 384,

    DNNL_QUERY_IMPLEMENTATION = 8,
    DNNL_QUERY_SRC = 129,
    DNNL_QUERY_WEIGHTS = 131,
    DNNL_QUERY_DST = 133,
    DNNL_QUERY_SCRATCHPAD = 136,

    DNNL_ARG_SRC = 1,
    DNNL_ARG_DST = 17,
    DNNL_ARG_WEIGHTS = 33,
    DNNL_ARG_SCRATCHPAD = 80,

    DNNL_MAX_DIMS = 12
};

struct dnnl_engine;
struct dnnl_memory;
struct dnnl_memory_desc;
struct dnnl_primitive;
struct dnnl_primitive_attr;
struct dnnl_primitive_desc;
struct dnnl_stream;

struct dnnl_release {
    int major, minor, patch;
    const char *hash;
    unsigned cpu_runtime, gpu_runtime;
};

struct dnnl_argument {
    int index;
    struct dnnl_memory *memory;
};

/* Each is exported with "dnnl_" before its name. An int that is returned is a status, and whatever
 * destroys a thing ignores null. */
struct dnnl_functions {
    const struct dnnl_release *(*version)(void);
    int (*engine_create)(struct dnnl_engine **engine, int kind, size_t index);

    int (*stream_create)(struct dnnl_stream **stream, struct dnnl_engine *engine, unsigned flags);
    int (*stream_wait)(struct dnnl_stream *stream);
    int (*stream_destroy)(struct dnnl_stream *stream);

    int (*memory_desc_create_with_tag)(struct dnnl_memory_desc **desc, int ndims,
                                       const int64_t *dims, int type, int tag);
    size_t (*memory_desc_get_size)(const struct dnnl_memory_desc *desc);
    int (*memory_desc_destroy)(struct dnnl_memory_desc *desc);
    int (*memory_create)(struct dnnl_memory **memory, const struct dnnl_memory_desc *desc,
                         struct dnnl_engine *engine, void *data);
    int (*memory_destroy)(struct dnnl_memory *memory);

    int (*primitive_attr_create)(struct dnnl_primitive_attr **attr);
    int (*primitive_attr_set_scratchpad_mode)(struct dnnl_primitive_attr *attr, int mode);
    int (*primitive_attr_set_fpmath_mode)(struct dnnl_primitive_attr *attr, int mode);
    int (*primitive_attr_destroy)(struct dnnl_primitive_attr *attr);

    int (*matmul_primitive_desc_create)(struct dnnl_primitive_desc **desc,
                                        struct dnnl_engine *engine,
                                        const struct dnnl_memory_desc *src,
                                        const struct dnnl_memory_desc *weights,
                                        const struct dnnl_memory_desc *bias,
                                        const struct dnnl_memory_desc *dst,
                                        const struct dnnl_primitive_attr *attr);
    int (*primitive_desc_query)(const struct dnnl_primitive_desc *desc, int what, int index,
                                void *result);
    const struct dnnl_memory_desc *(*primitive_desc_query_md)(
        const struct dnnl_primitive_desc *desc, int what, int index);
    int (*primitive_desc_destroy)(struct dnnl_primitive_desc *desc);

    int (*primitive_create)(struct dnnl_primitive **primitive,
                            const struct dnnl_primitive_desc *desc);
    int (*primitive_get_primitive_desc)(const struct dnnl_primitive *primitive,
                                        const struct dnnl_primitive_desc **desc);
    int (*primitive_execute)(const struct dnnl_primitive *primitive, struct dnnl_stream *stream,
                             int count, const struct dnnl_argument *arguments);
    int (*primitive_destroy)(struct dnnl_primitive *primitive);
};

#endif
