/* The part of DLPack's ABI, major version 1, that a consumer needs. Distributions' dlpack.h is too
 * old for the versioned tensor, the 8-bit floats and the exchange table. */
#ifndef PYTHON_DLPACK_H
#define PYTHON_DLPACK_H

#include <stdint.h>

#define DL_MAJOR 1
#define DL_READ_ONLY 1

enum dl_device {
    DL_CPU = 1,
    DL_CUDA = 2,
    DL_CUDA_HOST = 3,
    DL_CUDA_MANAGED = 13
};

enum dl_code {
    DL_INT = 0,
    DL_UINT = 1,
    DL_FLOAT = 2,
    DL_BFLOAT = 4,
    DL_COMPLEX = 5,
    DL_BOOL = 6,
    DL_F8E4M3FN = 10,
    DL_F8E5M2 = 12
};

/* Also the start of what a capsule named "dltensor" points to. */
struct dl_tensor {
    void *data;
    int32_t device_type, device_id;
    int32_t ndim;
    uint8_t code, bits;
    uint16_t lanes;
    const int64_t *shape;
    const int64_t *strides; /* in elements; null means dense */
    uint64_t byte_offset;
};

/* In a capsule named "dltensor_versioned". */
struct dl_versioned {
    uint32_t major, minor;
    void *manager;
    void (*deleter)(struct dl_versioned *self);
    uint64_t flags;
    struct dl_tensor tensor;
};

/* In a capsule named "dlpack_exchange_api", which an array type has as an attribute. */
struct dl_exchange {
    uint32_t major, minor;
    const struct dl_exchange *previous;
    void (*unused[3])(void);
    /* Optional. Allocates nothing; nonzero means that an exception is set. */
    int (*describe)(void *object, struct dl_tensor *tensor);
};

#endif
