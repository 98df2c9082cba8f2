/* Checks on the memory that a call is given, and its protection while the call is queued.
 *
 * A range that touches a block of aclrtMalloc() or aclrtMallocHost() must lie in it, and the
 * block must not have been freed. Other addresses are the program's own affair. */
#ifndef CANN_MEMORY_H
#define CANN_MEMORY_H

#include "error.h"

struct cann_range {
    const void *start;
    size_t bytes;
    const char *name;
    int index; /* in the list called `name`, or -1 */
};

sley_status cann_memory_check(const struct cann_range *ranges, int count);

/* Blocks that stay in place even if the program frees them. */
struct cann_pins;

/* Check the ranges and pin their blocks. */
sley_status cann_pin(struct cann_pins **pins, const struct cann_range *ranges, int count);

/* Let them go behind the work now on `stream`; at once if that is null. */
void cann_unpin(struct cann_pins *pins, sley_stream *stream);

#endif
