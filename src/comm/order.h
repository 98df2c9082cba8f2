/* Keeps a communicator's operations in call order, whatever their streams. Each queued operation
 * takes a ticket; one on the null stream just waits until none is outstanding. */
#ifndef SLEY_COMM_ORDER_H
#define SLEY_COMM_ORDER_H

#include "base/wait.h"
#include "comm/flight.h"

#include <sley/comm.h>

#include <pthread.h>

struct sley_order {
    _Atomic uint64_t issued, completed;
    struct sley_bell bell;
    pthread_mutex_t handover; /* held while a stream completes a ticket and rings */
};

void sley_order_init(struct sley_order *order);

/* Call once it is drained. After this no stream touches it. */
void sley_order_close(struct sley_order *order);

/* Whether this thread is running one of the queued operations. */
bool sley_order_holds_turn(const sley_comm *comm);

/* Wait until an operation on the null stream may run. */
void sley_order_drain(sley_comm *comm);

/* Take a ticket and a place on a stream that is not null, as sley_stream_reserve() does. The
 * caller fills in the payload, which becomes the argument of `fn`, and commits the stream. */
sley_status sley_order_reserve(sley_comm *comm, sley_stream *stream, sley_comm_fn *fn, size_t bytes,
                               void **payload);

/* Run `fn` in its turn: now with `payload`, or on the stream with a copy of it. */
sley_status sley_order_submit(sley_comm *comm, sley_stream *stream, sley_comm_fn *fn, void *payload,
                              size_t bytes);

/* Use up a collective's turn because of this thread's last error, so that the peers learn of it
 * and the rank's next call does not pair with their current one. Returns that error. */
sley_status sley_order_refuse(sley_comm *comm, sley_stream *stream, enum sley_call_kind kind);

#endif
