/* A rank's copy engine: a thread that carries out moves while their caller computes. A caller that
 * waits takes over what the engine has not begun, so an engine with no core delays nobody for long.
 * Every function is thread-safe. */
#ifndef SLEY_ONESIDED_ENGINE_H
#define SLEY_ONESIDED_ENGINE_H

#include "onesided/move.h"

#include <sley/transfer.h>

struct sley_engine;

/* The engine, started if need be, if `mover` picks it for `bytes`; otherwise null. Refuses a
 * `mover` that is none. */
sley_status sley_engine_choose(sley_comm *comm, struct sley_engine **engine, sley_mover mover,
                               int64_t bytes);

/* Hand over a get or a put. With too many in flight, this first completes the oldest. A move that
 * fails fails the communicator. */
sley_request sley_engine_submit(struct sley_engine *engine, const struct sley_move *move);

/* The same for `count` moves from malloc(), which the engine frees. */
sley_request sley_engine_submit_list(struct sley_engine *engine, struct sley_move *moves,
                                     int count);

/* Complete all that has been handed over, if the rank has an engine. */
void sley_engine_drain(sley_comm *comm);

#endif
