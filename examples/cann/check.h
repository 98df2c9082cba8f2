// Stop at the first call that fails, with the reason. ACL, aclnn and HCCL all use 0 for success.
#ifndef EXAMPLE_CHECK_H
#define EXAMPLE_CHECK_H

#include <acl/acl.h>

#include <cstdio>
#include <cstdlib>

#define CHECK(call) check(call, #call)

inline void check(int status, const char *call)
{
    if (status != 0) {
        std::fprintf(stderr, "%s gave %d: %s\n", call, status, aclGetRecentErrMsg());
        std::_Exit(1);
    }
}

#endif
