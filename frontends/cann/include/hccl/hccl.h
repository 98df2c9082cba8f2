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

/* Queued too. Counts and offsets are in elements. A buffer that only the root uses may be NULL on
 * the other ranks. */
SLEY_CANN_API HcclResult HcclReduce(void *sendBuf, void *recvBuf, uint64_t count,
                                    HcclDataType dataType, HcclReduceOp op, uint32_t root,
                                    HcclComm comm, aclrtStream stream);
SLEY_CANN_API HcclResult HcclReduceScatter(void *sendBuf, void *recvBuf, uint64_t recvCount,
                                           HcclDataType dataType, HcclReduceOp op, HcclComm comm,
                                           aclrtStream stream);
SLEY_CANN_API HcclResult HcclAllGather(void *sendBuf, void *recvBuf, uint64_t sendCount,
                                       HcclDataType dataType, HcclComm comm, aclrtStream stream);
SLEY_CANN_API HcclResult HcclBroadcast(void *buf, uint64_t count, HcclDataType dataType,
                                       uint32_t root, HcclComm comm, aclrtStream stream);
SLEY_CANN_API HcclResult HcclScatter(void *sendBuf, void *recvBuf, uint64_t recvCount,
                                     HcclDataType dataType, uint32_t root, HcclComm comm,
                                     aclrtStream stream);

/* These write recvBuf. Counts are for each peer; the arrays have a 64-bit entry for each rank, and
 * are read before the call returns. */
SLEY_CANN_API HcclResult HcclAlltoAll(const void *sendBuf, uint64_t sendCount,
                                      HcclDataType sendType, const void *recvBuf,
                                      uint64_t recvCount, HcclDataType recvType, HcclComm comm,
                                      aclrtStream stream);
SLEY_CANN_API HcclResult HcclAlltoAllV(const void *sendBuf, const void *sendCounts,
                                       const void *sendOffsets, HcclDataType sendType,
                                       const void *recvBuf, const void *recvCounts,
                                       const void *recvOffsets, HcclDataType recvType,
                                       HcclComm comm, aclrtStream stream);

/* Messages between two ranks arrive in order. A long send waits for its receive, so ranks that send
 * to each other use a batch, whose items all go at once and may name the rank itself. */
SLEY_CANN_API HcclResult HcclSend(void *buf, uint64_t count, HcclDataType dataType, uint32_t peer,
                                  HcclComm comm, aclrtStream stream);
SLEY_CANN_API HcclResult HcclRecv(void *buf, uint64_t count, HcclDataType dataType, uint32_t peer,
                                  HcclComm comm, aclrtStream stream);
SLEY_CANN_API HcclResult HcclBatchSendRecv(HcclSendRecvItem *items, uint32_t itemNum, HcclComm comm,
                                           aclrtStream stream);

#endif
