/* The objects behind aclTensor, aclTensorList and aclIntArray. None changes once it is made. */
#ifndef CANN_TENSOR_H
#define CANN_TENSOR_H

#include "handle.h"
#include "memory.h"

struct cann_tensor {
    sley_tensor view; /* with SLEY_DTYPE_NONE for a type that Sley lacks */
    aclDataType type;
    aclFormat format;
    const void *lowest; /* the bytes that the view touches, and any between them and `data` */
    size_t span;
};

struct cann_tensor_list {
    struct cann_object object;
    int64_t count;
    const aclTensor *tensors[];
};

struct cann_int_array {
    struct cann_object object;
    int64_t count;
    int64_t values[];
};

/* Copy a tensor's description. SLEY_EINVAL, with a message if there is a name, if it is gone. */
sley_status cann_tensor_read(struct cann_tensor *tensor, const aclTensor *handle, const char *name);

/* Whether its format is ND, or another name for a plain strided tensor. */
bool cann_tensor_is_nd(const struct cann_tensor *tensor);

static inline struct cann_range cann_tensor_range(const struct cann_tensor *tensor,
                                                  const char *name, int index)
{
    return (struct cann_range){tensor->lowest, tensor->span, name, index};
}

/* Words for messages, returned by value so that one message can hold several. */
struct cann_text {
    char text[SLEY_MAX_DIMS * 22];
};

struct cann_text cann_shape_text(const sley_tensor *view);
struct cann_text cann_type_text(aclDataType type);
struct cann_text cann_format_text(aclFormat format);

#endif
