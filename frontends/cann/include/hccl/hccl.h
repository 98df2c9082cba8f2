/* Communicators and collectives. aclGetRecentErrMsg() explains a failure. */
#ifndef SLEY_CANN_HCCL_H
#define SLEY_CANN_HCCL_H

#include <acl/acl.h>
#include <hccl/hccl_types.h>

/* Never null. */
SLEY_CANN_API const char *HcclGetErrorString(HcclResult result);

/* One rank gets the root info, and all pass it to HcclCommInitRootInfo(), which blocks until they
 * have. They are processes or threads of one host. */
SLEY_CANN_API HcclResult HcclGetRootInfo(HcclRootInfo *rootInfo);
SLEY_CANN_API HcclResult HcclCommInitRootInfo(uint32_t nRanks, const HcclRootInfo *rootInfo,
                                              uint32_t rank, HcclComm *comm);

/* One thread makes all ranks: comms[i] is rank i. Communicators may share devices. */
SLEY_CANN_API HcclResult HcclCommInitAll(uint32_t ndev, int32_t *devices, HcclComm *comms);

/* Waits for no peer. If this rank's queued operations have not ended within 3 s, the communicator
 * is aborted, which fails them on every rank. */
SLEY_CANN_API HcclResult HcclCommDestroy(HcclComm comm);

/* Writes the `group` that operators take, in COMM_NAME_MAX_LENGTH bytes. Each handle has its own.
 */
SLEY_CANN_API HcclResult HcclGetCommName(HcclComm comm, char *name);
SLEY_CANN_API HcclResult HcclGetRankSize(HcclComm comm, uint32_t *rankSize);
SLEY_CANN_API HcclResult HcclGetRankId(HcclComm comm, uint32_t *rank);

/* The communicator's failure, or HCCL_SUCCESS. Never blocks. */
SLEY_CANN_API HcclResult HcclGetCommAsyncError(HcclComm comm, HcclResult *asyncError);

/* Queued on `stream`. Every rank receives the same bits. recvBuf may be sendBuf. */
SLEY_CANN_API HcclResult HcclAllReduce(void *sendBuf, void *recvBuf, uint64_t count,
                                       HcclDataType dataType, HcclReduceOp op, HcclComm comm,
                                       aclrtStream stream);
SLEY_CANN_API HcclResult HcclBarrier(HcclComm comm, aclrtStream stream);

#endif
