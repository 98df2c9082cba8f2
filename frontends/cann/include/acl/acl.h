/* The whole ACL runtime. */
#ifndef SLEY_CANN_ACL_H
#define SLEY_CANN_ACL_H

#include <acl/acl_base.h>
#include <acl/acl_rt.h>

/* Checks Sley's settings; `configPath` is not read. A second call before aclFinalize() gives
 * ACL_ERROR_REPEAT_INITIALIZE and does no harm. */
SLEY_CANN_API aclError aclInit(const char *configPath);

/* Frees nothing: each handle lasts until its own destruction. */
SLEY_CANN_API aclError aclFinalize(void);

#endif
