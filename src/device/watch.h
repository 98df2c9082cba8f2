/* The thread that stands between a rank's kernels and its communicator: it turns their verdicts
 * into its failure, and tells them of failures and of ranks that have gone. */
#ifndef SLEY_DEVICE_WATCH_H
#define SLEY_DEVICE_WATCH_H

#include "device/attachment.h"

sley_status sley_watch_start(struct sley_attachment *self);

/* Kernels that still wait then give up. It need not have been started. */
void sley_watch_stop(struct sley_attachment *self);

/* Do at once what it does at each poll. Any thread may. Returns the failure that stands. */
sley_status sley_watch_look(struct sley_attachment *self);

#endif
