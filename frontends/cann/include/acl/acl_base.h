/* Status codes, element types and formats of the CANN-style interface.
 *
 * These headers are Sley's own. They give source compatibility, not binary: most numbers differ
 * from Ascend's. docs/cann.md lists every call and every known difference. */
#ifndef SLEY_CANN_ACL_BASE_H
#define SLEY_CANN_ACL_BASE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define SLEY_CANN_API extern "C" __attribute__((visibility("default")))
#else
#define SLEY_CANN_API __attribute__((visibility("default")))
#endif

typedef int32_t aclError;
typedef void *aclrtStream;
typedef void *aclrtEvent;
typedef void *aclrtContext;

#define ACL_SUCCESS 0
#define ACL_ERROR_NONE 0
#define ACL_ERROR_INVALID_PARAM 1001
#define ACL_ERROR_UNINITIALIZE 1002
#define ACL_ERROR_REPEAT_INITIALIZE 1003
#define ACL_ERROR_REPEAT_FINALIZE 1004
#define ACL_ERROR_BAD_ALLOC 1005
#define ACL_ERROR_INVALID_DEVICE 1006
#define ACL_ERROR_API_NOT_SUPPORT 1007
#define ACL_ERROR_INTERNAL_ERROR 1008
#define ACL_ERROR_FAILURE 1009
#define ACL_ERROR_RT_FAILURE 1010           /* a peer died or left, or the ranks' calls differ */
#define ACL_ERROR_RT_CONTEXT_NULL 1011      /* the thread has no device */
#define ACL_ERROR_RT_MEMORY_ALLOCATION 1012 /* out of device memory */
#define ACL_ERROR_RT_FEATURE_NOT_SUPPORT 1013
#define ACL_ERROR_RT_TIMEOUT 1014             /* queued work gave up on a peer */
#define ACL_ERROR_RT_STREAM_SYNC_TIMEOUT 1015 /* the wait ran out; the work goes on */

typedef enum aclDataType {
    ACL_DT_UNDEFINED = -1,
    ACL_FLOAT = 0,
    ACL_FLOAT16 = 1,
    ACL_BF16 = 2,
    ACL_DOUBLE = 3,
    ACL_INT4 = 4,
    ACL_INT8 = 5,
    ACL_INT16 = 6,
    ACL_INT32 = 7,
    ACL_INT64 = 8,
    ACL_UINT8 = 9,
    ACL_UINT16 = 10,
    ACL_UINT32 = 11,
    ACL_UINT64 = 12,
    ACL_BOOL = 13,
    ACL_COMPLEX64 = 14,
    ACL_COMPLEX128 = 15,
    ACL_HIFLOAT8 = 16,
    ACL_FLOAT8_E5M2 = 17,
    ACL_FLOAT8_E4M3FN = 18,
    ACL_FLOAT4_E2M1 = 19,
    ACL_FLOAT4_E1M2 = 20
} aclDataType;

typedef enum aclFormat {
    ACL_FORMAT_UNDEFINED = -1,
    ACL_FORMAT_NCHW = 0,
    ACL_FORMAT_NHWC = 1,
    ACL_FORMAT_ND = 2,
    ACL_FORMAT_FRACTAL_NZ = 29,
    ACL_FORMAT_NCDHW = 30,
    ACL_FORMAT_NCL = 47
} aclFormat;

/* Why this thread's latest failed call failed, HCCL's and aclnn's included. Never null, and not
 * cleared by reading. */
SLEY_CANN_API const char *aclGetRecentErrMsg(void);

/* Bytes in one element, rounded up; 0 for an unknown type. */
SLEY_CANN_API size_t aclDataTypeSize(aclDataType dataType);

#endif
