/* The reductions that a collective may name: the built-in ones, and those made on a communicator.
 */
#ifndef SLEY_COLLECTIVE_OP_H
#define SLEY_COLLECTIVE_OP_H

#include "comm/comm.h"
#include "kernel/reduce.h"

/* Find how to reduce `dtype` by the caller's `op`: its `kind`, as a sley_reduction takes it, and
 * for one that was made, a copy of its recipe. Refuses a pair that has no meaning. */
sley_status sley_op_resolve(sley_comm *comm, sley_op *kind, struct sley_recipe *recipe, sley_op op,
                            sley_dtype dtype);

#endif
