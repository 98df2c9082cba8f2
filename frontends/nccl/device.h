/* Which GPU a rank has, and where each of its calls runs. */
#ifndef NCCL_DEVICE_H
#define NCCL_DEVICE_H

#include "rank.h"

/* The GPUs that Sley can use; 0 without a driver or the back end. */
int nccl_device_count(void);

/* This thread's current device, or -1 if the process has no GPU. */
int nccl_device_current(void);

/* The stream for a call, which the caller destroys; null for the host. `buffer` is one that the
 * rank reads or writes if `count` is not 0. */
sley_status nccl_stream_open(sley_stream **stream, struct nccl_rank *rank, cudaStream_t given,
                             const void *buffer, size_t count);

#endif
