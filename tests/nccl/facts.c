/* Compiled once with each <nccl.h>, under the name that LIST_FACTS gives. */
#include "facts.h"

#include <nccl.h>

#include <string.h>

/* Later versions hide these two behind macros. */
#undef ncclResetDebugInit
#undef pncclResetDebugInit

/* A function that the two headers declare differently does not compile. */
#include "../../frontends/nccl/include/nccl_calls.h"

/* clang-format off */
#define FACT(expression) {#expression, (long long)(expression)}
#define OFFSET(member) FACT(offsetof(ncclConfig_t, member))
#define MEMBER(member) OFFSET(member), FACT(config.member)

void LIST_FACTS(struct fact *facts)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    ncclSimInfo_t simulation = NCCL_SIM_INFO_INITIALIZER;
    const struct fact list[MAX_FACTS] = {
        FACT(sizeof(ncclUniqueId)), FACT(_Alignof(ncclUniqueId)), FACT(sizeof(ncclResult_t)),
        FACT(sizeof(ncclDataType_t)), FACT(sizeof(ncclRedOp_t)),
        FACT(sizeof(ncclScalarResidence_t)), FACT(sizeof(ncclSimInfo_t)),
        FACT(NCCL_VERSION(2, 8, 4)), FACT(NCCL_VERSION(2, 28, 9)), FACT(NCCL_SPLIT_NOCOLOR),
        FACT(NCCL_SHRINK_DEFAULT), FACT(NCCL_SHRINK_ABORT), FACT(NCCL_REVOKE_DEFAULT),
        FACT(NCCL_WIN_DEFAULT), FACT(NCCL_WIN_COLL_SYMMETRIC), FACT(NCCL_WIN_REQUIRED_ALIGNMENT),
        FACT(NCCL_CTA_POLICY_DEFAULT), FACT(NCCL_CTA_POLICY_EFFICIENCY),
        FACT(NCCL_CTA_POLICY_ZERO), FACT(NCCL_CONFIG_UNDEF_INT), FACT(ncclSuccess),
        FACT(ncclUnhandledCudaError), FACT(ncclSystemError), FACT(ncclInternalError),
        FACT(ncclInvalidArgument), FACT(ncclInvalidUsage), FACT(ncclRemoteError),
        FACT(ncclInProgress), FACT(ncclInt8), FACT(ncclChar), FACT(ncclUint8), FACT(ncclInt32),
        FACT(ncclInt), FACT(ncclUint32), FACT(ncclInt64), FACT(ncclUint64), FACT(ncclFloat16),
        FACT(ncclHalf), FACT(ncclFloat32), FACT(ncclFloat), FACT(ncclFloat64), FACT(ncclDouble),
        FACT(ncclBfloat16), FACT(ncclFloat8e4m3), FACT(ncclFloat8e5m2), FACT(ncclSum),
        FACT(ncclProd), FACT(ncclMax), FACT(ncclMin), FACT(ncclAvg), FACT(ncclNumOps),
        FACT(ncclMaxRedOp), FACT(ncclScalarDevice), FACT(ncclScalarHostImmediate),
        FACT(config.magic), FACT(simulation.magic), FACT(offsetof(ncclSimInfo_t, estimatedTime)),
        OFFSET(size), OFFSET(magic), OFFSET(version), OFFSET(netName), OFFSET(commName),
        MEMBER(blocking), MEMBER(cgaClusterSize), MEMBER(minCTAs), MEMBER(maxCTAs),
        MEMBER(splitShare), MEMBER(trafficClass), MEMBER(collnetEnable), MEMBER(CTAPolicy),
        MEMBER(shrinkShare), MEMBER(nvlsCTAs), MEMBER(nChannelsPerNetPeer),
        MEMBER(nvlinkCentricSched),
    };
    memcpy(facts, list, sizeof list);
}
/* clang-format on */
