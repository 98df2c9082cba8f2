/* Sends and receives on a CUDA stream, which all go over the bridge. */
#ifndef SLEY_DEVICE_MESSAGE_H
#define SLEY_DEVICE_MESSAGE_H

#include "stream/backend.h"

/* A member of struct sley_backend. */
sley_status sley_device_message(sley_comm *comm, sley_stream *stream, struct sley_message *message);

#endif
