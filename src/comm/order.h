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

/* Take a ticket and a place on a stream that is not null, as sley_stream_reserve() does; or, while
 * this thread has a group open, a place in that. The caller fills in the payload, which becomes the
 * argument of `fn`, and then commits. */
sley_status sley_order_reserve(sley_comm *comm, sley_stream *stream, sley_comm_fn *fn, size_t bytes,
                               void **payload);
void sley_order_commit(sley_stream *stream);

/* Run `fn` in its turn: now with `payload`, or on the stream or in the group with a copy of it. */
sley_status sley_order_submit(sley_comm *comm, sley_stream *stream, sley_comm_fn *fn, void *payload,
                              size_t bytes);

/* A place in the order, for work that is not one task of one stream. */
struct sley_turn {
    struct sley_order *order;
    uint64_t number;
    bool borrowed;            /* whoever took it held the turn already */
    struct sley_order *outer; /* the turn that the thread held before it entered */
};

struct sley_turn sley_turn_take(sley_comm *comm);
bool sley_turn_is_due(const struct sley_turn *turn);

/* Await it, and hold it on this thread until leaving. */
void sley_turn_enter(struct sley_turn *turn);
void sley_turn_leave(const struct sley_turn *turn);

/* Let the next operation run. The handle may go at once. */
void sley_turn_finish(const struct sley_turn *turn);

/* Use up a collective's turn because of this thread's last error, so that the peers learn of it
 * and the rank's next call does not pair with their current one. Returns that error. */
sley_status sley_order_refuse(sley_comm *comm, sley_stream *stream, enum sley_call_kind kind);

#endif
