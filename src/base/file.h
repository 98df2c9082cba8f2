/* The process's limit on the size of a file. Growing one past it raises SIGXFSZ. */
#ifndef SLEY_BASE_FILE_H
#define SLEY_BASE_FILE_H

#include <stdint.h>
#include <sys/resource.h>

static inline uint64_t sley_file_limit(void)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 ? limit.rlim_cur : UINT64_MAX;
}

#endif
