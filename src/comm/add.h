/* What a put with atomic add does where it lands. */
#ifndef SLEY_COMM_ADD_H
#define SLEY_COMM_ADD_H

#include "comm/comm.h"

/* Add `bytes` of elements to `dst`, which is in reach of this process and aligned to their type.
 * Atomic towards other such adds. Any thread may call. Every failure is the communicator's. */
sley_status sley_comm_add(sley_comm *comm, struct sley_remote dst, const void *src, size_t bytes,
                          sley_dtype dtype);

#endif
