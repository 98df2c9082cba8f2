/* What every operation on a CUDA stream does around its kernels. To the host it is an operation on
 * the null stream: it takes its number and stamp when it is called, puts its work on the CUDA
 * stream behind the rank's earlier work, and is over. */
#ifndef SLEY_DEVICE_LAUNCH_H
#define SLEY_DEVICE_LAUNCH_H

#include "device/attachment.h"

struct sley_launch;

/* The thread has entered the rank's device. */
typedef sley_status sley_launch_fn(struct sley_launch *launch);

/* The first member of an operation's arguments, of which a group keeps a copy. */
struct sley_launch {
    sley_launch_fn *run;
    struct sley_attachment *self;
    void *stream;
    pthread_t caller;
    int64_t timeout_us;
    struct sley_stamp stamp; /* of kind 0 if it is no collective */
    bool meets;              /* `run` may wait for the peers' hosts */
    bool may_block;          /* `run` may wait for a rank that the same thread drives */

    /* Set for `run`. */
    struct sley_call call;
    uint64_t capture;
};

/* Fill in all but the stamp. */
sley_status sley_launch_prepare(struct sley_launch *launch, sley_comm *comm, sley_stream *stream,
                                sley_launch_fn *run);

/* Run it now, in its turn. */
sley_status sley_launch_run(struct sley_launch *launch, bool cancelled);

/* Run it in its turn, or record it in the open group with the `bytes` of its arguments. */
sley_status sley_launch_submit(struct sley_launch *launch, size_t bytes);

/* Hold `stream` back until the rank's last operation has ended; and make the end of `stream` that
 * of its last operation. It must be in the capture that the launch is in, if any. */
sley_status sley_launch_follow(const struct sley_launch *launch, void *stream);
sley_status sley_launch_mark(const struct sley_launch *launch, void *stream);

/* Fill in a kernel's `fabric` for `units`, from `model`, and return its number of blocks. */
int sley_launch_shape(struct sley_fabric *fabric, const struct sley_fabric *model,
                      const struct sley_launch *launch, enum sley_shots algorithm, int64_t units);

/* The fastest way to allreduce `units`, unless another has been imposed. */
enum sley_shots sley_launch_choose(const struct sley_attachment *self, int64_t units);

#endif
