/* Inside the front end a failure is a sley_status, with its message as Sley's last error. Each
 * entry point turns that into its own kind of code. */
#ifndef CANN_ERROR_H
#define CANN_ERROR_H

#include <aclnn/aclnn_base.h>
#include <hccl/hccl_types.h>
#include <sley/sley.h>

#include <inttypes.h>

#define CANN_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Set the message, and give `code`. */
#define CANN_FAIL(code, ...) (sley_fail(SLEY_EINVAL, __VA_ARGS__), (code))
#define CANN_INVALID(...) CANN_FAIL(SLEY_EINVAL, __VA_ARGS__)

/* Whether a required pointer is null; if so, the message names it. */
#define CANN_MISSING(pointer) (!(pointer) && CANN_FAIL(true, "%s is NULL", #pointer))

aclError cann_acl_error(sley_status status);
aclnnStatus cann_aclnn_status(sley_status status);
HcclResult cann_hccl_result(sley_status status);

/* Zeroed memory for free(), or null with SLEY_ENOMEM as the last error. */
void *cann_alloc(size_t bytes);

/* A line on standard error, unless SLEY_LOG is off. */
void cann_warn(const char *text, const char *detail);

#endif
