/* The library's own device and pinned memory, which cannot simply be freed with its communicator.
 *
 * A peer that has not yet noticed this rank's leaving may still write to it. And freeing waits for
 * the whole GPU, where another thread's kernel may be waiting for this one. So a slab is retired,
 * and is used again or freed once both are safe. */
#ifndef SLEY_DEVICE_SLAB_H
#define SLEY_DEVICE_SLAB_H

#include "comm/comm.h"
#include "device/gpu.h"

struct sley_slab {
    char *memory;
    size_t bytes;
    int device;
    bool pinned;
    /* Null, or one to destroy with it, since that too waits for the whole GPU. */
    struct sley_gpu_matmul *matmul;

    /* Once retired. */
    struct sley_slab *next;
    struct sley_segment *segment;
    struct sley_control *control; /* of the witness, or null */
    struct sley_rankset writers;
};

/* At least `bytes`, with any contents. The thread has entered `device`. */
sley_status sley_slab_take(struct sley_slab **slab, const struct sley_gpu *gpu, int device,
                           size_t bytes, bool pinned);

/* Free it now. The thread has entered its device. */
void sley_slab_free(struct sley_slab *slab, const struct sley_gpu *gpu);

/* It stays as it is until the ranks of `witness` on this host have all left that communicator.
 * Either may be null. */
void sley_slab_retire(struct sley_slab *slab, const sley_comm *witness);

/* Count a rank whose peers include threads of this process. While there is any, nothing is freed.
 */
void sley_slabs_count_threads(int change);

/* Free the retired slabs that can be. */
void sley_slabs_sweep(const struct sley_gpu *gpu);

#endif
