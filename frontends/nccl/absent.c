/* What NCCL's library has, up to 2.32, and Sley lacks. These exist so that a program into which
 * this library is preloaded never takes one of its handles to NVIDIA's. */
#include "config.h"

/* The caller removes its arguments, so a function that reads none need not declare them. */
#define ABSENT(name, why)                                                                          \
    NCCL_UNLISTED(ncclResult_t, name, void)                                                        \
    {                                                                                              \
        return nccl_result(NCCL_MISUSE(#name " is not supported: " why));                          \
    }

#define NO_DEVICE_API "Sley's interface for kernels is <sley/device.cuh>"
#define NO_PUTS "Sley's one-sided calls need a window from sley_window_create()"
#define NO_SUSPENDING "a communicator keeps its memory until it is destroyed"

ABSENT(ncclDevCommCreate, NO_DEVICE_API)
ABSENT(ncclDevCommDestroy, NO_DEVICE_API)
ABSENT(ncclCommQueryProperties, NO_DEVICE_API)
ABSENT(ncclGinBarrierCreateRequirement, NO_DEVICE_API)
ABSENT(ncclGinInboxA2ACreateRequirement, NO_DEVICE_API)
ABSENT(ncclGinOutboxCreateRequirement, NO_DEVICE_API)
ABSENT(ncclLsaBarrierCreateRequirement, NO_DEVICE_API)
ABSENT(ncclLLA2ACreateRequirement, NO_DEVICE_API)
ABSENT(ncclGetLsaDevicePointer, NO_DEVICE_API)
ABSENT(ncclGetLsaMultimemDevicePointer, NO_DEVICE_API)
ABSENT(ncclGetMultimemDevicePointer, NO_DEVICE_API)
ABSENT(ncclGetPeerDevicePointer, NO_DEVICE_API)
ABSENT(ncclGetCftDeviceLeInfo, NO_DEVICE_API)
ABSENT(ncclGetMultimemDeviceLeInfo, NO_DEVICE_API)
ABSENT(ncclGetPeerDeviceLeInfo, NO_DEVICE_API)
ABSENT(ncclPutSignal, NO_PUTS)
ABSENT(ncclSignal, NO_PUTS)
ABSENT(ncclWaitSignal, NO_PUTS)
ABSENT(ncclCommSuspend, NO_SUSPENDING)
ABSENT(ncclCommResume, NO_SUSPENDING)
ABSENT(ncclCommMemStats, NO_SUSPENDING)

/* The device interface's teams have no result code. Each is empty, and has no rank. */
struct team {
    int size, rank, stride;
};

#define ABSENT_VALUE(type, name, ...)                                                              \
    NCCL_UNLISTED(type, name, void)                                                                \
    {                                                                                              \
        nccl_result(NCCL_MISUSE(#name " is not supported: " NO_DEVICE_API));                       \
        return (type){__VA_ARGS__};                                                                \
    }

ABSENT_VALUE(struct team, ncclTeamWorld, 0, -1, 1)
ABSENT_VALUE(struct team, ncclTeamLsa, 0, -1, 1)
ABSENT_VALUE(struct team, ncclTeamRail, 0, -1, 1)
ABSENT_VALUE(struct team, ncclTeamCft, 0, -1, 1)
ABSENT_VALUE(struct team, ncclTeamCftMultimem, 0, -1, 1)
ABSENT_VALUE(int, ncclTeamRankToWorld, -1)
ABSENT_VALUE(int, ncclTeamRankToLsa, -1)

/* It takes no handle, but a program must not believe that its traffic is encrypted. */
NCCL_UNLISTED(ncclResult_t, ncclSetEncryption, const void *config)
{
    struct {
        size_t size;
        unsigned magic, version;
        int mode;
    } known = {0};
    sley_status st = NCCL_REQUIRE(config);
    if (st == SLEY_OK)
        st = nccl_struct_read(&known, sizeof known, config, "NCCL_ENCRYPTION_CONFIG_INITIALIZER");
    if (st == SLEY_OK && known.mode != 0)
        st = NCCL_MISUSE("Sley does not encrypt its traffic");
    return nccl_result(st);
}
