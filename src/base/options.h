/* Structs that start with their own size, so that they can grow. */
#ifndef SLEY_BASE_OPTIONS_H
#define SLEY_BASE_OPTIONS_H

#include <sley/core.h>

/* Copy the caller's struct `given`, which may be null, into ours of `size` bytes. Members that
 * the caller does not know of become zero; one that we do not know of must be zero. */
sley_status sley_options_read(void *ours, size_t size, const void *given, const char *type_name);

/* The other way: fill in as much of the caller's struct as its size says, which stays as it is.
 * Members that we do not know of become zero. */
sley_status sley_options_write(void *given, const void *ours, size_t size, const char *type_name);

/* Refuse a member that is neither in [low, high] nor 0, which is the default. */
sley_status sley_option_check(const char *name, int64_t value, int64_t low, int64_t high);

/* Refuse a timeout that is neither positive nor one of the SLEY_TIMEOUT_ values. */
sley_status sley_timeout_check(int64_t timeout_us);

#endif
