/* Questions that any thread may ask at any time. */
#include "rank.h"

ncclResult_t ncclGetVersion(int *version)
{
    if (version)
        *version = NCCL_VERSION_CODE;
    return nccl_result(NCCL_REQUIRE(version));
}
NCCL_ALIAS(ncclGetVersion);

static sley_status state_of(struct nccl_rank *rank)
{
    if (atomic_load(&rank->busy))
        return SLEY_EPENDING;
    sley_status st = nccl_rank_outcome(rank);
    if (st != SLEY_OK)
        return st;
    sley_comm *comm = atomic_load(&rank->comm);
    st = comm ? sley_comm_status(comm) : SLEY_EPENDING;
    return atomic_load(&rank->revoked) ? SLEY_OK : st;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state)
{
    struct nccl_rank *rank = NULL;
    sley_status st = state ? nccl_rank_hold(&rank, comm) : NCCL_REQUIRE(state);
    if (st == SLEY_OK)
        *state = nccl_result(state_of(rank));
    nccl_rank_release(rank);
    return nccl_result(st);
}
NCCL_ALIAS(ncclCommGetAsyncError);

enum fact {
    SIZE,
    NUMBER,
    DEVICE
};

static ncclResult_t tell(int *result, ncclComm_t comm, enum fact fact)
{
    struct nccl_rank *rank = NULL;
    sley_status st = result ? nccl_rank_hold(&rank, comm) : NCCL_REQUIRE(result);
    if (st == SLEY_OK) {
        const int facts[] = {
            [SIZE] = rank->size, [NUMBER] = rank->number, [DEVICE] = atomic_load(&rank->device)};
        *result = facts[fact];
    }
    nccl_rank_release(rank);
    return nccl_result(st);
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *size)
{
    return tell(size, comm, SIZE);
}
NCCL_ALIAS(ncclCommCount);

ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank)
{
    return tell(rank, comm, NUMBER);
}
NCCL_ALIAS(ncclCommUserRank);

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *device)
{
    return tell(device, comm, DEVICE);
}
NCCL_ALIAS(ncclCommCuDevice);
