/* The functions of <nccl.h>; include that instead. They stand apart from its types so that the
 * tests can have a compiler check them against NVIDIA's. */
#ifndef SLEY_NCCL_CALLS_H
#define SLEY_NCCL_CALLS_H

#ifdef __cplusplus
extern "C" {
#endif

/* Each function has a second name that starts with "p", for profilers that replace the first. */
#define SLEY_NCCL_API(type, name, ...)                                                             \
    __attribute__((visibility("default"))) type name(__VA_ARGS__);                                 \
    __attribute__((visibility("default"))) type p##name(__VA_ARGS__)
#define SLEY_NCCL_CALL(name, ...) SLEY_NCCL_API(ncclResult_t, name, __VA_ARGS__)

SLEY_NCCL_CALL(ncclGetVersion, int *version);
SLEY_NCCL_API(const char *, ncclGetErrorString, ncclResult_t result);
/* Why this thread's latest failed call failed, or if it has had none, the process's. */
SLEY_NCCL_API(const char *, ncclGetLastError, ncclComm_t comm);
SLEY_NCCL_API(void, ncclResetDebugInit, void);

SLEY_NCCL_CALL(ncclGetUniqueId, ncclUniqueId *id);
SLEY_NCCL_CALL(ncclCommInitRank, ncclComm_t *comm, int size, ncclUniqueId id, int rank);
SLEY_NCCL_CALL(ncclCommInitRankConfig, ncclComm_t *comm, int size, ncclUniqueId id, int rank,
               ncclConfig_t *config);
SLEY_NCCL_CALL(ncclCommInitRankScalable, ncclComm_t *comm, int size, int rank, int count,
               ncclUniqueId *ids, ncclConfig_t *config);
SLEY_NCCL_CALL(ncclCommInitAll, ncclComm_t *comms, int size, const int *devices);

/* With a non-blocking `comm`, these two set `*child` once `comm` is no longer in progress. */
SLEY_NCCL_CALL(ncclCommSplit, ncclComm_t comm, int color, int key, ncclComm_t *child,
               ncclConfig_t *config);
SLEY_NCCL_CALL(ncclCommShrink, ncclComm_t comm, int *excluded, int count, ncclComm_t *child,
               ncclConfig_t *config, int flags);

/* From versions after 2.28. */
SLEY_NCCL_CALL(ncclCommGetUniqueId, ncclComm_t comm, ncclUniqueId *id);
SLEY_NCCL_CALL(ncclCommGrow, ncclComm_t comm, int size, const ncclUniqueId *id, int rank,
               ncclComm_t *child, ncclConfig_t *config);
SLEY_NCCL_CALL(ncclWinGetUserPtr, ncclComm_t comm, ncclWindow_t window, void **data);

SLEY_NCCL_CALL(ncclCommFinalize, ncclComm_t comm);
SLEY_NCCL_CALL(ncclCommDestroy, ncclComm_t comm);

/* Any thread may call these at any time. */
SLEY_NCCL_CALL(ncclCommAbort, ncclComm_t comm);
SLEY_NCCL_CALL(ncclCommRevoke, ncclComm_t comm, int flags);
SLEY_NCCL_CALL(ncclCommGetAsyncError, ncclComm_t comm, ncclResult_t *state);
SLEY_NCCL_CALL(ncclCommCount, ncclComm_t comm, int *size);
SLEY_NCCL_CALL(ncclCommUserRank, ncclComm_t comm, int *rank);
SLEY_NCCL_CALL(ncclCommCuDevice, ncclComm_t comm, int *device); /* -1 without a GPU */

/* Memory of the current GPU, or of the host where there is none. */
SLEY_NCCL_CALL(ncclMemAlloc, void **data, size_t bytes);
SLEY_NCCL_CALL(ncclMemFree, void *data);

SLEY_NCCL_CALL(ncclCommRegister, ncclComm_t comm, void *data, size_t bytes, void **handle);
SLEY_NCCL_CALL(ncclCommDeregister, ncclComm_t comm, void *handle);
SLEY_NCCL_CALL(ncclCommWindowRegister, ncclComm_t comm, void *data, size_t bytes,
               ncclWindow_t *window, int flags);
SLEY_NCCL_CALL(ncclCommWindowDeregister, ncclComm_t comm, ncclWindow_t window);

SLEY_NCCL_CALL(ncclRedOpCreatePreMulSum, ncclRedOp_t *op, void *scalar, ncclDataType_t datatype,
               ncclScalarResidence_t residence, ncclComm_t comm);
SLEY_NCCL_CALL(ncclRedOpDestroy, ncclRedOp_t op, ncclComm_t comm);

/* With host buffers and a null stream, these run on the CPU, and are complete when they or their
 * group's end return. Otherwise they put work on the CUDA stream. */
SLEY_NCCL_CALL(ncclAllReduce, const void *src, void *dst, size_t count, ncclDataType_t datatype,
               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream);
SLEY_NCCL_CALL(ncclReduce, const void *src, void *dst, size_t count, ncclDataType_t datatype,
               ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream);
SLEY_NCCL_CALL(ncclReduceScatter, const void *src, void *dst, size_t count, ncclDataType_t datatype,
               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream);
SLEY_NCCL_CALL(ncclBroadcast, const void *src, void *dst, size_t count, ncclDataType_t datatype,
               int root, ncclComm_t comm, cudaStream_t stream);
SLEY_NCCL_CALL(ncclBcast, void *data, size_t count, ncclDataType_t datatype, int root,
               ncclComm_t comm, cudaStream_t stream);
SLEY_NCCL_CALL(ncclAllGather, const void *src, void *dst, size_t count, ncclDataType_t datatype,
               ncclComm_t comm, cudaStream_t stream);
SLEY_NCCL_CALL(ncclAlltoAll, const void *src, void *dst, size_t count, ncclDataType_t datatype,
               ncclComm_t comm, cudaStream_t stream);
SLEY_NCCL_CALL(ncclGather, const void *src, void *dst, size_t count, ncclDataType_t datatype,
               int root, ncclComm_t comm, cudaStream_t stream);
SLEY_NCCL_CALL(ncclScatter, const void *src, void *dst, size_t count, ncclDataType_t datatype,
               int root, ncclComm_t comm, cudaStream_t stream);
SLEY_NCCL_CALL(ncclSend, const void *src, size_t count, ncclDataType_t datatype, int peer,
               ncclComm_t comm, cudaStream_t stream);
SLEY_NCCL_CALL(ncclRecv, void *dst, size_t count, ncclDataType_t datatype, int peer,
               ncclComm_t comm, cudaStream_t stream);

SLEY_NCCL_CALL(ncclGroupStart, void);
SLEY_NCCL_CALL(ncclGroupEnd, void);
/* Always ncclInvalidUsage. The group stays open. */
SLEY_NCCL_CALL(ncclGroupSimulateEnd, ncclSimInfo_t *info);

#ifdef __cplusplus
}
#endif

#endif
