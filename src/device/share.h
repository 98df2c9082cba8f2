/* Device memory that peers reach: by peer access between threads, and by CUDA IPC between
 * processes. The thread has entered the rank's device. */
#ifndef SLEY_DEVICE_SHARE_H
#define SLEY_DEVICE_SHARE_H

#include "device/attachment.h"

/* Within a call, give every rank the `bytes` that each has at its own place in `all`. */
sley_status sley_share_facts(const struct sley_call *call, void *all, size_t bytes);

/* Within a call, make a zeroed copy on every rank and map those in reach. `*share`, once set,
 * belongs to the attachment even if this fails. */
sley_status sley_share_open(struct sley_share **share, struct sley_attachment *self,
                            const struct sley_call *call, size_t bytes);

/* Within a call, once the rank's kernels are done with it: free it on every rank. */
sley_status sley_share_close(struct sley_share *share, struct sley_attachment *self,
                             const struct sley_call *call);

/* Release all that are left, with no help from any peer. */
void sley_shares_abandon(struct sley_attachment *self);

#endif
