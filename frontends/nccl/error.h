/* Inside the front end a failure is a sley_status, with its message as Sley's last error. Each
 * entry point turns that into NCCL's kind. */
#ifndef NCCL_ERROR_H
#define NCCL_ERROR_H

#include <nccl.h>
#include <sley/sley.h>

#define NCCL_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define NCCL_MESSAGE_BYTES 2048

/* Give an entry point that is defined in this file its profiling name. */
#define NCCL_ALIAS(name) extern __typeof__(name) p##name __attribute__((alias(#name)))

/* Begin the definition of an entry point that <nccl.h> does not declare, under both its names. */
#define NCCL_UNLISTED(type, name, ...)                                                             \
    SLEY_NCCL_API(type, name, __VA_ARGS__) __attribute__((alias(#name)));                          \
    type name(__VA_ARGS__)

/* Set the message, and give the status behind ncclInvalidArgument or ncclInvalidUsage. */
#define NCCL_INVALID(...) (sley_fail(SLEY_EINVAL, __VA_ARGS__), SLEY_EINVAL)
#define NCCL_MISUSE(...) (sley_fail(SLEY_EUNSUPPORTED, __VA_ARGS__), SLEY_EUNSUPPORTED)
#define NCCL_REQUIRE(pointer) ((pointer) ? SLEY_OK : NCCL_INVALID("%s is NULL", #pointer))

/* NCCL's code for `status`. A failure's message goes to ncclGetLastError(). */
ncclResult_t nccl_result(sley_status status);

/* The first of several failures, kept for later or for another thread. Zero is none. */
struct nccl_failure {
    sley_status status;
    char *message; /* null if there was no memory for it */
};

/* Keep `status` with the last error, unless it is no failure, or one is kept already. */
void nccl_failure_keep(struct nccl_failure *failure, sley_status status);

/* Make the failure, if any, this thread's last error. Taking it also empties it. */
sley_status nccl_failure_raise(const struct nccl_failure *failure);
sley_status nccl_failure_take(struct nccl_failure *failure);

/* Zeroed memory for free(), or null with SLEY_ENOMEM as the last error. */
void *nccl_alloc(size_t bytes);

#endif
