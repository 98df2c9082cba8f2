/* What operators take: tensors, lists, arrays and executors.
 *
 * An operator has two phases. The first checks its arguments, copies what they describe, and gives
 * a workspace size and an executor. The second queues the work on a stream and frees the executor.
 * Descriptors may be destroyed at any time after the first phase. */
#ifndef SLEY_CANN_ACLNN_BASE_H
#define SLEY_CANN_ACLNN_BASE_H

#include <acl/acl.h>

typedef int32_t aclnnStatus;

#define ACLNN_SUCCESS 0
#define ACLNN_ERR_PARAM_NULLPTR 161001
#define ACLNN_ERR_PARAM_INVALID 161002
#define ACLNN_ERR_RUNTIME_ERROR 2001 /* anything but a bad argument */

typedef struct aclTensor aclTensor;
typedef struct aclTensorList aclTensorList;
typedef struct aclIntArray aclIntArray;
typedef struct aclOpExecutor aclOpExecutor;

/* A view of up to 8 dimensions, outermost first, that never owns `data`. Strides and offset count
 * elements; NULL strides mean contiguous. The storage dimensions are not used.
 *
 * The create calls copy their arrays, and return NULL on failure. */
SLEY_CANN_API aclTensor *aclCreateTensor(const int64_t *dims, uint64_t ndims, aclDataType dataType,
                                         const int64_t *strides, int64_t offset, aclFormat format,
                                         const int64_t *storageDims, uint64_t nStorageDims,
                                         void *data);

/* A list owns its tensors, and destroys them with itself. */
SLEY_CANN_API aclTensorList *aclCreateTensorList(const aclTensor *const *tensors, uint64_t count);
SLEY_CANN_API aclIntArray *aclCreateIntArray(const int64_t *values, uint64_t count);

/* These ignore NULL. */
SLEY_CANN_API aclnnStatus aclDestroyTensor(const aclTensor *tensor);
SLEY_CANN_API aclnnStatus aclDestroyTensorList(const aclTensorList *list);
SLEY_CANN_API aclnnStatus aclDestroyIntArray(const aclIntArray *array);

/* For an executor that was never run. A second phase that refuses its workspace or its stream has
 * not run it. */
SLEY_CANN_API aclnnStatus aclDestroyAclOpExecutor(aclOpExecutor *executor);

#endif
