/* Collectives on a CUDA stream. These are members of struct sley_backend. */
#ifndef SLEY_DEVICE_COLLECTIVE_H
#define SLEY_DEVICE_COLLECTIVE_H

#include "stream/backend.h"

sley_status sley_device_allreduce(sley_comm *comm, sley_stream *stream, struct sley_allreduce *job);
sley_status sley_device_flow(sley_comm *comm, sley_stream *stream, struct sley_flow *flow,
                             size_t bytes);
sley_status sley_device_barrier(sley_comm *comm, sley_stream *stream, int64_t timeout_us);

#endif
