/* Sley: run one model on many ranks. This header brings in the whole API.
 *
 * Conventions:
 *  - A function that can fail returns a sley_status, and writes its outputs only on success.
 *  - Arguments come in this order: the handle, what is written, what is read, the stream.
 *  - An option struct starts with its own `size` and only ever grows at the end. A zero member
 *    means the default, and so does a null pointer to the struct where it is optional.
 *  - Enum values are permanent. */
#ifndef SLEY_H
#define SLEY_H

#include <sley/bind.h>
#include <sley/buffer.h>
#include <sley/collective.h>
#include <sley/comm.h>
#include <sley/comm_info.h>
#include <sley/core.h>
#include <sley/cuda.h>
#include <sley/gmm.h>
#include <sley/group.h>
#include <sley/info.h>
#include <sley/matmul.h>
#include <sley/message.h>
#include <sley/moe.h>
#include <sley/norm.h>
#include <sley/recovery.h>
#include <sley/signal.h>
#include <sley/stream.h>
#include <sley/tensor.h>
#include <sley/tiles.h>
#include <sley/transfer.h>
#include <sley/tuning.h>
#include <sley/watch.h>
#include <sley/weights.h>
#include <sley/window.h>

#endif
