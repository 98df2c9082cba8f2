/* The host's algorithms on device data: an errand of the bridge for each family of calls. */
#ifndef SLEY_DEVICE_ERRANDS_H
#define SLEY_DEVICE_ERRANDS_H

#include "collective/flow.h"
#include "device/bridge.h"

/* Their payloads are a struct sley_allreduce, a flow with any lists that it has, nothing, and an
 * array of struct sley_message. */
sley_errand_fn sley_errand_allreduce, sley_errand_flow, sley_errand_barrier, sley_errand_messages;

/* Sum the fp32 values of a struct sley_device_span over the ranks, in place. */
sley_errand_fn sley_errand_partials;

/* From the first byte of any of the blocks to the last. */
struct sley_extent sley_blocks_hull(const struct sley_blocks *blocks, int ranks);

#endif
