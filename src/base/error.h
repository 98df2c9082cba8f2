/* The thread's last error. Whoever finds an error describes it; callers pass the status on. */
#ifndef SLEY_BASE_ERROR_H
#define SLEY_BASE_ERROR_H

#include "base/rankset.h"
#include "base/text.h"

#include <sley/core.h>

/* Plain data, so that it can travel between threads and through shared memory. */
struct sley_error {
    sley_status status;
    struct sley_rankset ranks; /* at fault */
    char message[4096];
};

#ifdef __clang_analyzer__
/* The analyzer cannot see from another file that sley_fail() returns its first argument. */
static inline sley_status sley_fail_result(sley_status returned, sley_status status)
{
    (void)returned;
    return status;
}
#define sley_fail(status, ...) sley_fail_result(sley_fail(status, __VA_ARGS__), status)
#endif

/* sley_fail() for a failed system call: adds errno's text, and picks SLEY_ENOMEM or
 * SLEY_ESYSTEM. */
sley_status sley_fail_errno(int error, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* SLEY_EINVAL: "`what` is null". */
static inline sley_status sley_fail_null(const char *what)
{
    return sley_fail(SLEY_EINVAL, "%s is null", what);
}

/* sley_fail(SLEY_EPENDING) with a short, fixed message: cheap enough for a loop that polls. */
sley_status sley_pending(const char *message);

/* The thread's last error, to copy or add to. */
struct sley_error *sley_error_last(void);

/* Make `error` the thread's last error, and return its status. */
sley_status sley_error_raise(const struct sley_error *error);

#endif
