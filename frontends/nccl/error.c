#include "error.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static _Thread_local struct {
    bool has_failed;
    char message[NCCL_MESSAGE_BYTES];
} own;

static pthread_mutex_t latest_lock = PTHREAD_MUTEX_INITIALIZER;
static char latest[NCCL_MESSAGE_BYTES];

/* Most NCCL programs print only the code, and leave the reason to this variable. */
static bool wants_warnings(void)
{
    const char *level = getenv("NCCL_DEBUG");
    return level && (strcasecmp(level, "WARN") == 0 || strcasecmp(level, "INFO") == 0 ||
                     strcasecmp(level, "TRACE") == 0);
}

static void publish(const char *message)
{
    /* A program that polls meets the same failure many times. */
    bool repeats = own.has_failed && strcmp(own.message, message) == 0;
    if (!repeats && wants_warnings())
        fprintf(stderr, "sley: NCCL WARN %s\n", message);
    own.has_failed = true;
    snprintf(own.message, sizeof own.message, "%s", message);
    /* Whoever has the lock serves as well, and in a forked child may never let go. */
    if (pthread_mutex_trylock(&latest_lock) == 0) {
        memcpy(latest, own.message, sizeof latest);
        pthread_mutex_unlock(&latest_lock);
    }
}

ncclResult_t nccl_result(sley_status status)
{
    static const ncclResult_t results[] = {
        [SLEY_OK] = ncclSuccess,
        [SLEY_EINVAL] = ncclInvalidArgument,
        [SLEY_ENOMEM] = ncclSystemError,
        [SLEY_ESYSTEM] = ncclSystemError,
        [SLEY_EUNSUPPORTED] = ncclInvalidUsage,
        [SLEY_ETIMEDOUT] = ncclRemoteError,
        [SLEY_EPEER] = ncclRemoteError,
        [SLEY_EMISMATCH] = ncclInvalidUsage,
        [SLEY_EABORTED] = ncclRemoteError,
        [SLEY_EPENDING] = ncclInProgress,
    };
    if (status != SLEY_OK && status != SLEY_EPENDING)
        publish(sley_last_error());
    return (size_t)status < NCCL_COUNT(results) ? results[status] : ncclInternalError;
}

const char *ncclGetLastError(ncclComm_t comm)
{
    (void)comm;
    if (!own.has_failed && pthread_mutex_trylock(&latest_lock) == 0) {
        memcpy(own.message, latest, sizeof latest);
        pthread_mutex_unlock(&latest_lock);
    }
    return own.message;
}
NCCL_ALIAS(ncclGetLastError);

const char *ncclGetErrorString(ncclResult_t result)
{
#define WHY " (ncclGetLastError or NCCL_DEBUG=WARN says why)"
    static const char *const texts[] = {
        [ncclSuccess] = "no error",
        [ncclUnhandledCudaError] = "a CUDA call failed" WHY,
        [ncclSystemError] = "the system or CUDA refused something" WHY,
        [ncclInternalError] = "internal error" WHY,
        [ncclInvalidArgument] = "invalid argument" WHY,
        [ncclInvalidUsage] = "invalid usage" WHY,
        [ncclRemoteError] = "a rank died, stalled, left or aborted" WHY,
        [ncclInProgress] = "still in progress",
    };
    return (size_t)result < NCCL_COUNT(texts) ? texts[result] : "not a result code";
}
NCCL_ALIAS(ncclGetErrorString);

/* NCCL_DEBUG is read at each failure, so there is nothing to reset. */
void ncclResetDebugInit(void)
{
}
NCCL_ALIAS(ncclResetDebugInit);

void nccl_failure_keep(struct nccl_failure *failure, sley_status status)
{
    if (status != SLEY_OK && status != SLEY_EPENDING && failure->status == SLEY_OK)
        *failure = (struct nccl_failure){status, strdup(sley_last_error())};
}

sley_status nccl_failure_raise(const struct nccl_failure *failure)
{
    if (failure->status != SLEY_OK)
        sley_fail(failure->status, "%s",
                  failure->message ? failure->message : sley_status_name(failure->status));
    return failure->status;
}

sley_status nccl_failure_take(struct nccl_failure *failure)
{
    sley_status st = nccl_failure_raise(failure);
    free(failure->message);
    *failure = (struct nccl_failure){0};
    return st;
}

void *nccl_alloc(size_t bytes)
{
    void *memory = calloc(1, bytes);
    if (!memory)
        sley_fail(SLEY_ENOMEM, "cannot allocate %zu bytes", bytes);
    return memory;
}
