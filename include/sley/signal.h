/* Signals: aligned 64-bit integers in a window, which one rank changes and another waits for.
 *
 * Like all remote memory, a signal is named by its address in this rank's own copy of the window;
 * the rules of <sley/transfer.h> apply. While a peer may change one, touch it only through these
 * calls.
 *
 * A signal lands after everything that its sender had put to that peer, and before everything that
 * it puts there later. Whoever sees the signal also sees those earlier puts, and what the sender
 * had stored in its own copy. */
#ifndef SLEY_SIGNAL_H
#define SLEY_SIGNAL_H

#include <sley/stream.h>
#include <sley/tensor.h>
#include <sley/window.h>

typedef enum sley_signal_op {
    SLEY_SIGNAL_SET = 0,
    SLEY_SIGNAL_ADD = 1 /* atomic; wraps around */
} sley_signal_op;

/* The signal is on the left: SLEY_GE holds when it is at least the given value. */
typedef enum sley_compare {
    SLEY_EQ = 0,
    SLEY_NE = 1,
    SLEY_GT = 2,
    SLEY_GE = 3,
    SLEY_LT = 4,
    SLEY_LE = 5
} sley_compare;

/* In place of the rank that is expected to send a signal. */
#define SLEY_ANY_RANK (-1) /* any of the other ranks */
#define SLEY_NO_RANK (-2)  /* in an array only: leave this signal out */

/* Change `peer`'s `signal`, and wake its waiters. */
SLEY_API sley_status sley_signal(sley_window *window, int64_t *signal, sley_signal_op op,
                                 int64_t value, int peer, sley_stream *stream);

/* sley_put() and then sley_signal(), both checked first. The signal is sent even if the views are
 * empty. */
SLEY_API sley_status sley_put_signal(sley_window *window, const sley_tensor *dst,
                                     const sley_tensor *src, int64_t *signal, sley_signal_op op,
                                     int64_t value, int peer, sley_stream *stream);

/* Wait until this rank's `signal` compares so with `value`. `from` is the rank that is expected to
 * bring that about, and so the one to blame; a signal from any other counts all the same.
 *
 * SLEY_ETIMEDOUT  the timeout passed. Nothing else has failed, and the wait can be made again.
 * SLEY_EPEER      `from` has died or left, which fails the communicator. For SLEY_ANY_RANK: one
 *                 rank has died, or all the others have left.
 * Any failure of the communicator ends the wait too, unless the comparison holds. */
SLEY_API sley_status sley_signal_wait(sley_window *window, const int64_t *signal,
                                      sley_compare compare, int64_t value, int from,
                                      int64_t timeout_us, sley_stream *stream);

/* The same, but gives SLEY_EPENDING at once instead of waiting. */
SLEY_API sley_status sley_signal_test(sley_window *window, const int64_t *signal,
                                      sley_compare compare, int64_t value, int from);

/* The value of this rank's `signal`. */
SLEY_API sley_status sley_signal_read(sley_window *window, int64_t *value, const int64_t *signal);

/* The same waits and tests on an int64 view of signals, numbered in row-major order. `from` has a
 * rank for each, or is null for SLEY_ANY_RANK throughout; with a stream, it must last.
 *
 * "All" holds once each signal has been seen to compare so. An error blames the senders of those
 * that have not. */
SLEY_API sley_status sley_signal_wait_all(sley_window *window, const sley_tensor *signals,
                                          sley_compare compare, int64_t value, const int *from,
                                          int64_t timeout_us, sley_stream *stream);
SLEY_API sley_status sley_signal_test_all(sley_window *window, const sley_tensor *signals,
                                          sley_compare compare, int64_t value, const int *from);

/* "Any" gives the number of a signal that compares so. To take each arrival once, set
 * from[*index] to SLEY_NO_RANK before the next call. With no signal left: SLEY_EINVAL. */
SLEY_API sley_status sley_signal_wait_any(sley_window *window, int64_t *index,
                                          const sley_tensor *signals, sley_compare compare,
                                          int64_t value, const int *from, int64_t timeout_us);
SLEY_API sley_status sley_signal_test_any(sley_window *window, int64_t *index,
                                          const sley_tensor *signals, sley_compare compare,
                                          int64_t value, const int *from);

/* A gate: where the threads of every rank meet. The last of a rank's threads to arrive leads. It
 * alone signals the other ranks and waits for them, and then releases its fellows through a local
 * flag. So the traffic between ranks does not grow with their threads. */
typedef struct sley_gate sley_gate;

/* A gate for `threads` threads of this rank; ranks may differ. `signals` are as many as there are
 * ranks, in a row, at the same place on every rank. They start at zero, and serve only this gate.
 * Peers take no part. */
SLEY_API sley_status sley_gate_create(sley_gate **gate, sley_window *window, int64_t *signals,
                                      int threads);

/* Free a gate that no thread is in. Null is ignored. */
SLEY_API void sley_gate_destroy(sley_gate *gate);

/* Return once every thread of every rank has arrived. What any of them put or stored before is then
 * visible to all. Fails as sley_signal_wait_all() does, for all the rank's threads, and a gate that
 * has failed stays so. */
SLEY_API sley_status sley_gate_pass(sley_gate *gate, int64_t timeout_us);

#endif
