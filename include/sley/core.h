/* Version, status codes, error details and timeouts. */
#ifndef SLEY_CORE_H
#define SLEY_CORE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SLEY_VERSION_MAJOR 0
#define SLEY_VERSION_MINOR 1
#define SLEY_VERSION_PATCH 0

#ifdef __cplusplus
#define SLEY_API extern "C" __attribute__((visibility("default")))
#else
#define SLEY_API __attribute__((visibility("default")))
#endif

#define SLEY_MAX_RANKS 1024

/* Every timeout is a positive number of microseconds, or one of these. */
#define SLEY_TIMEOUT_DEFAULT INT64_C(0) /* the communicator's; no limit where there is none */
#define SLEY_TIMEOUT_NEVER INT64_C(-1)

typedef enum sley_status {
    SLEY_OK = 0,
    SLEY_EINVAL = 1,       /* a bad argument or setting */
    SLEY_ENOMEM = 2,       /* out of memory; the message gives the bytes needed */
    SLEY_ESYSTEM = 3,      /* the operating system refused something */
    SLEY_EUNSUPPORTED = 4, /* valid, but not possible with this build or machine */
    SLEY_ETIMEDOUT = 5,    /* a deadline passed */
    SLEY_EPEER = 6,        /* a peer died, left, or refused its share of the call */
    SLEY_EMISMATCH = 7,    /* ranks made calls that do not agree */
    SLEY_EABORTED = 8,     /* the communicator was aborted, or the work cancelled */
    SLEY_EPENDING = 9      /* queued work has not ended yet; nothing has gone wrong */
} sley_status;

/* The version of the loaded library, as "major.minor.patch". */
SLEY_API const char *sley_version(void);

/* The name of a status, such as "SLEY_ETIMEDOUT". Never null. */
SLEY_API const char *sley_status_name(sley_status status);

/* Why the latest failed call on this thread failed. Never null. The text lasts until the
 * thread's next failure. */
SLEY_API const char *sley_last_error(void);

/* The ranks at fault in that failure, ascending. Writes at most `capacity` of them and returns
 * how many there are. */
SLEY_API int sley_last_error_ranks(int *ranks, int capacity);

/* Record a failure of your own as this thread's last error, and return `status`. A stream
 * callback uses it to hand its message to whoever waits for the stream. The arguments may
 * include sley_last_error(). */
SLEY_API sley_status sley_fail(sley_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#endif
