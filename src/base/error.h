/* The thread's last error. Whoever finds an error describes it; callers pass the status on. */
#ifndef SLEY_BASE_ERROR_H
#define SLEY_BASE_ERROR_H

#include "base/text.h"

#include <sley/core.h>

/* Plain data, so that it can travel between threads and through shared memory. */
struct sley_error {
    sley_status status;
    struct sley_rankset ranks; /* at fault */
    char message[4096];
};

/* sley_fail() for a failed system call: adds errno's text, and picks SLEY_ENOMEM or
 * SLEY_ESYSTEM. */
sley_status sley_fail_errno(int error, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* SLEY_EINVAL: "`what` is null". */
sley_status sley_fail_null(const char *what);

/* The thread's last error, to copy or add to. */
struct sley_error *sley_error_last(void);

/* Make `error` the thread's last error, and return its status. */
sley_status sley_error_raise(const struct sley_error *error);

#endif
