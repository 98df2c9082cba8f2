#include "error.h"

#include <hccl/hccl.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct codes {
    aclError acl;
    HcclResult hccl;
} codes[] = {
    [SLEY_OK] = {ACL_SUCCESS, HCCL_SUCCESS},
    [SLEY_EINVAL] = {ACL_ERROR_INVALID_PARAM, HCCL_E_PARA},
    [SLEY_ENOMEM] = {ACL_ERROR_BAD_ALLOC, HCCL_E_MEMORY},
    [SLEY_ESYSTEM] = {ACL_ERROR_FAILURE, HCCL_E_SYSCALL},
    [SLEY_EUNSUPPORTED] = {ACL_ERROR_RT_FEATURE_NOT_SUPPORT, HCCL_E_NOT_SUPPORT},
    [SLEY_ETIMEDOUT] = {ACL_ERROR_RT_TIMEOUT, HCCL_E_TIMEOUT},
    [SLEY_EPEER] = {ACL_ERROR_RT_FAILURE, HCCL_E_REMOTE},
    [SLEY_EMISMATCH] = {ACL_ERROR_RT_FAILURE, HCCL_E_PARA},
    [SLEY_EABORTED] = {ACL_ERROR_RT_FAILURE, HCCL_E_UNAVAIL},
    [SLEY_EPENDING] = {ACL_ERROR_RT_STREAM_SYNC_TIMEOUT, HCCL_E_AGAIN},
};

static struct codes codes_of(sley_status status)
{
    struct codes unknown = {ACL_ERROR_INTERNAL_ERROR, HCCL_E_INTERNAL};
    return (size_t)status < CANN_COUNT(codes) ? codes[status] : unknown;
}

aclError cann_acl_error(sley_status status)
{
    return codes_of(status).acl;
}

HcclResult cann_hccl_result(sley_status status)
{
    return codes_of(status).hccl;
}

aclnnStatus cann_aclnn_status(sley_status status)
{
    if (status == SLEY_OK)
        return ACLNN_SUCCESS;
    return status == SLEY_EINVAL ? ACLNN_ERR_PARAM_INVALID : ACLNN_ERR_RUNTIME_ERROR;
}

const char *aclGetRecentErrMsg(void)
{
    return sley_last_error();
}

const char *HcclGetErrorString(HcclResult result)
{
    static const char *const texts[] = {
        [HCCL_SUCCESS] = "success",
        [HCCL_E_PARA] = "a bad argument, or calls that differ between ranks",
        [HCCL_E_PTR] = "a null pointer",
        [HCCL_E_MEMORY] = "out of memory",
        [HCCL_E_INTERNAL] = "an internal error",
        [HCCL_E_NOT_SUPPORT] = "not supported",
        [HCCL_E_UNAVAIL] = "the communicator was aborted",
        [HCCL_E_SYSCALL] = "a system call failed",
        [HCCL_E_TIMEOUT] = "timed out",
        [HCCL_E_AGAIN] = "not finished yet",
        [HCCL_E_REMOTE] = "a peer died, left or refused the call",
    };
    bool known = (size_t)result < CANN_COUNT(texts) && texts[result];
    return known ? texts[result] : "an error that Sley never returns";
}

void *cann_alloc(size_t bytes)
{
    void *memory = calloc(1, bytes);
    if (!memory)
        sley_fail(SLEY_ENOMEM, "out of memory: %zu bytes needed", bytes);
    return memory;
}

void cann_warn(const char *text, const char *detail)
{
    if (strcmp(sley_setting_find("SLEY_LOG")->value, "off") != 0)
        fprintf(stderr, "sley: warning: %s: %s\n", text, detail);
}
