#include "base/error.h"

#include "base/util.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define TEXT_OF(x) #x
#define VERSION_TEXT(major, minor, patch) TEXT_OF(major) "." TEXT_OF(minor) "." TEXT_OF(patch)

static _Thread_local struct sley_error last;

const char *sley_version(void)
{
    return VERSION_TEXT(SLEY_VERSION_MAJOR, SLEY_VERSION_MINOR, SLEY_VERSION_PATCH);
}

const char *sley_status_name(sley_status status)
{
    static const char *const names[] = {
        [SLEY_OK] = "SLEY_OK",
        [SLEY_EINVAL] = "SLEY_EINVAL",
        [SLEY_ENOMEM] = "SLEY_ENOMEM",
        [SLEY_ESYSTEM] = "SLEY_ESYSTEM",
        [SLEY_EUNSUPPORTED] = "SLEY_EUNSUPPORTED",
        [SLEY_ETIMEDOUT] = "SLEY_ETIMEDOUT",
        [SLEY_EPEER] = "SLEY_EPEER",
        [SLEY_EMISMATCH] = "SLEY_EMISMATCH",
        [SLEY_EABORTED] = "SLEY_EABORTED",
        [SLEY_EPENDING] = "SLEY_EPENDING",
    };
    return (size_t)status < SLEY_COUNT(names) ? names[status] : "unknown status";
}

const char *sley_last_error(void)
{
    return last.message;
}

int sley_last_error_ranks(int *ranks, int capacity)
{
    int count = 0;
    for (int r = 0; (r = sley_rankset_next(&last.ranks, r)) >= 0; r++, count++) {
        if (ranks && count < capacity)
            ranks[count] = r;
    }
    return count;
}

static void record(sley_status status, const char *format, va_list args)
{
    /* Built aside, because an argument may be the current message. */
    struct sley_error error = {.status = status};
    vsnprintf(error.message, sizeof error.message, format ? format : "", args);
    last = error;
}

#undef sley_fail
sley_status sley_fail(sley_status status, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    record(status, format, args);
    va_end(args);
    return status;
}

sley_status sley_fail_errno(int error, const char *format, ...)
{
    bool memory = error == ENOMEM || error == ENOSPC || error == EFBIG;
    va_list args;
    va_start(args, format);
    record(memory ? SLEY_ENOMEM : SLEY_ESYSTEM, format, args);
    va_end(args);
    errno = error;
    sley_append(last.message, sizeof last.message, ": %m");
    return last.status;
}

sley_status sley_pending(const char *message)
{
    last.ranks = (struct sley_rankset){0};
    memcpy(last.message, message, strlen(message) + 1);
    return last.status = SLEY_EPENDING;
}

struct sley_error *sley_error_last(void)
{
    return &last;
}

sley_status sley_error_raise(const struct sley_error *error)
{
    if (error != &last)
        last = *error;
    return last.status;
}
