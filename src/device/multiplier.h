/* The fused operator's pipeline on a GPU, and the memory that a rank's plans share for it.
 *
 * cuBLASLt computes a batch of tiles in fp32, on the caller's stream, into one of a ring of slots.
 * The finished batch joins a ready queue: the rank's own stream, of the highest priority, where a
 * small kernel sums it over the ranks and rounds it into y while later batches are computed.
 *
 * Events drive that queue, not a kernel that polls it. Such a kernel would wait for products that
 * are launched after it, which CUDA does not promise to run beside it. */
#ifndef SLEY_DEVICE_MULTIPLIER_H
#define SLEY_DEVICE_MULTIPLIER_H

#include "device/launch.h"
#include "fused/problem.h"

#define SLEY_MULTIPLIER_SLOTS 3
#define SLEY_MULTIPLIER_MEMORY 256

/* A run's arguments, with room for their copies of the plan's groups, x and y, in that order. */
struct sley_device_run {
    struct sley_launch launch;
    sley_gmm_plan plan;
    struct sley_problem problem;
    int64_t x_count;
    max_align_t lists[];
};

struct sley_multiplier {
    struct sley_slab *slab; /* the slots, and then cuBLASLt's scratch */
    int64_t slot_floats;
    struct sley_device_span scratch;
    void *computed[SLEY_MULTIPLIER_SLOTS], *reduced[SLEY_MULTIPLIER_SLOTS]; /* events */
    uint64_t rehearsed[SLEY_MULTIPLIER_MEMORY];                             /* hashes of runs */
    struct sley_device_run *run;                                            /* the largest */
};

/* Make the rank's multiplier, unless it has one. */
sley_status sley_multiplier_get(struct sley_attachment *self);

/* Once the rank's kernels have ended. The thread has entered its device. */
void sley_multiplier_close(struct sley_attachment *self);

/* Describe a matrix for cuBLASLt, if it can be. */
bool sley_multiplier_takes(struct sley_gpu_matrix *matrix, const void *data, int64_t rows,
                           int64_t cols, int64_t row_stride, int64_t col_stride);

/* The elements from each row of a view to the next. False if they are not evenly spaced. */
bool sley_multiplier_row_stride(int64_t *stride, const sley_tensor *view);

/* Put a checked problem's work on the launch's stream. */
sley_status sley_multiplier_run(const struct sley_launch *launch,
                                const struct sley_problem *problem);

#endif
