/* The parts of a rank's memory that peers on other hosts can reach. One thread at a time. */
#ifndef SLEY_TRANSPORT_EXPOSURE_H
#define SLEY_TRANSPORT_EXPOSURE_H

#include "transport/segment.h"

/* A place in the target's copy of a region, as a message gives it. */
struct sley_target {
    int64_t copy_offset;
    int64_t staging_bytes; /* the copy's length if it is staging, else 0 */
    int64_t offset;        /* from the start of the copy */
};

struct sley_exposure {
    struct sley_segment *segment;
    int64_t staging_offset; /* the least that is allowed */
    struct sley_exposed *ranges;
    int staging_count;
};

sley_status sley_exposure_add(struct sley_exposure *exposure, int64_t offset, void *address,
                              int64_t bytes);
void sley_exposure_remove(struct sley_exposure *exposure, int64_t offset);
void sley_exposure_clear(struct sley_exposure *exposure);

/* The address of `bytes` at `target`, or null if they are not all exposed. Staging is mapped on
 * first use. Null leaves the thread's last error alone. */
void *sley_exposure_find(struct sley_exposure *exposure, struct sley_target target, size_t bytes);

#endif
