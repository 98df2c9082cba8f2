/* The general path: device data goes through pinned memory to the host's algorithms and back.
 *
 * An errand is a kernel that holds the CUDA stream, tells the bridge's thread that its time has
 * come, and copies as that thread asks. The caller never waits, and an errand can be captured.
 *
 * The thread polls while errands are due. A host function could wake it instead, but CUDA may
 * serialize those, and one rank's might then be stuck behind that of a rank which waits for it. */
#ifndef SLEY_DEVICE_BRIDGE_H
#define SLEY_DEVICE_BRIDGE_H

#include "device/launch.h"

struct sley_gpu_errand;

/* Runs on the bridge's thread, with the inner communicator; once for each replay of a graph. */
typedef sley_status sley_errand_fn(const struct sley_gpu_errand *errand);

struct sley_gpu_errand {
    sley_errand_fn *run;
    struct sley_attachment *self;
    struct sley_call call; /* of the caller's operation; zeros for messages */
    int64_t timeout_us;
    bool kept;
    struct sley_gpu_errand *next;
    size_t bytes;
    max_align_t payload[];
};

sley_status sley_bridge_open(struct sley_attachment *self, char *pinned, int64_t bytes);

/* Once the rank's kernels have ended. It need not have been opened. */
void sley_bridge_close(struct sley_attachment *self);

/* Put an errand with a copy of `payload` on the launch's stream. */
sley_status sley_bridge_submit(const struct sley_launch *launch, sley_errand_fn *run,
                               const void *payload, size_t bytes);

/* The rest are for errands. */

/* Have the GPU copy between device memory and the pinned buffer. */
sley_status sley_bridge_copy(const struct sley_gpu_errand *errand, void *dst, const void *src,
                             int64_t bytes);

/* The place in the pinned buffer that suits `device` best, and the bytes that fit there. */
static inline char *sley_bridge_place(const struct sley_bridge *bridge, const void *device)
{
    return bridge->pinned + (uintptr_t)device % SLEY_UNIT;
}

static inline int64_t sley_bridge_room(const struct sley_bridge *bridge)
{
    return (bridge->pinned_bytes / SLEY_UNIT - 1) * SLEY_UNIT;
}

/* Copy any length between device memory and the host's. */
sley_status sley_bridge_fetch(const struct sley_gpu_errand *errand, char *host, const char *device,
                              int64_t bytes);
sley_status sley_bridge_deliver(const struct sley_gpu_errand *errand, char *device,
                                const char *host, int64_t bytes);

/* Host memory that lasts until the errand ends. Null means SLEY_ENOMEM. */
char *sley_bridge_scratch(const struct sley_gpu_errand *errand, size_t bytes);

#endif
