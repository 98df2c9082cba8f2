/* Sley: run one model on many ranks. This header brings in the whole API, but for <sley/net.h>,
 * which is for plug-ins, and <sley/device.cuh>, which is for CUDA kernels.
 *
 * Conventions:
 *  - A function that can fail returns a sley_status, and writes its outputs only on success.
 *  - Arguments come in this order: the handle, what is written, what is read, the timeout, the
 *    stream. A call that makes a handle takes the place for it first.
 *  - A struct that starts with `size`, which the caller sets to its sizeof, may grow at the end. As
 *    an input, a zero member means the default, and so does a null pointer where the struct is
 *    optional. As an output, it is filled in as far as `size`, with zeros for members that the
 *    library lacks. The other structs that a caller holds never change.
 *  - Enum values are permanent, and any enum may gain more. Take an unknown status for a failure.
 *  - A SLEY_MAX_ limit may rise, unless it is the length of an array in a struct. */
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
