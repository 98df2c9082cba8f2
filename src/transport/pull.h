/* Reading the private memory of a process in this host, in one copy. The system may forbid it, so
 * there must always be another way. */
#ifndef SLEY_TRANSPORT_PULL_H
#define SLEY_TRANSPORT_PULL_H

#include <sley/core.h>

/* Below this, the system call and the pinning of pages cost more than a second copy. */
#define SLEY_PULL_LEAST_BYTES (256 << 10)

/* Addresses in the owner's process. A pid may name another process in the reader's namespace, so
 * the reader also reads a word that only the owner has. */
struct sley_pull {
    const void *data;
    const uint64_t *proof_at;
    uint64_t proof;
    int32_t pid;
};

/* Whether all of the bytes were read. If not, `dst` is undefined. */
bool sley_pull(void *dst, const struct sley_pull *source, int64_t bytes);

#endif
