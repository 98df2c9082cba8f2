#include "base/options.h"

#include <inttypes.h>
#include <string.h>

#define LARGEST_STRUCT 4096

static sley_status check_size(size_t size, const char *type_name)
{
    if (size >= sizeof(size_t) && size <= LARGEST_STRUCT && size % sizeof(int64_t) == 0)
        return SLEY_OK;
    return sley_fail(SLEY_EINVAL, "%s.size is %zu; set it to sizeof(%s)", type_name, size,
                     type_name);
}

sley_status sley_options_read(void *ours, size_t size, const void *given, const char *type_name)
{
    memset(ours, 0, size);
    if (!given)
        return SLEY_OK;
    size_t given_size = *(const size_t *)given;
    sley_status st = check_size(given_size, type_name);
    if (st != SLEY_OK)
        return st;
    for (size_t i = size; i < given_size; i++) {
        if (((const char *)given)[i] != 0)
            return sley_fail(SLEY_EUNSUPPORTED, "%s sets a member, at byte %zu, that Sley %s lacks",
                             type_name, i, sley_version());
    }
    memcpy(ours, given, given_size < size ? given_size : size);
    return SLEY_OK;
}

sley_status sley_options_write(void *given, const void *ours, size_t size, const char *type_name)
{
    if (!given)
        return sley_fail(SLEY_EINVAL, "the %s is null", type_name);
    size_t given_size = *(const size_t *)given;
    sley_status st = check_size(given_size, type_name);
    if (st != SLEY_OK)
        return st;
    memset(given, 0, given_size);
    memcpy(given, ours, given_size < size ? given_size : size);
    *(size_t *)given = given_size;
    return SLEY_OK;
}

sley_status sley_timeout_check(int64_t timeout_us)
{
    if (timeout_us >= SLEY_TIMEOUT_NEVER)
        return SLEY_OK;
    return sley_fail(SLEY_EINVAL,
                     "the timeout is %" PRId64 " us; it must be positive, SLEY_TIMEOUT_DEFAULT "
                     "or SLEY_TIMEOUT_NEVER",
                     timeout_us);
}

sley_status sley_option_check(const char *name, int64_t value, int64_t low, int64_t high)
{
    if (value == 0 || (value >= low && value <= high))
        return SLEY_OK;
    return sley_fail(SLEY_EINVAL,
                     "%s is %" PRId64 "; it must be from %" PRId64 " to %" PRId64
                     ", or 0 for the default",
                     name, value, low, high);
}
