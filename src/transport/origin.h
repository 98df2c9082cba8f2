/* What srun and mpirun let on about the host at which their job begins. None of them means to: each
 * has a protocol for that, but using it would keep the program from starting MPI afterwards. */
#ifndef SLEY_TRANSPORT_ORIGIN_H
#define SLEY_TRANSPORT_ORIGIN_H

#include "transport/root.h"

#include <sys/types.h>

/* Each of these gives the root a name, and perhaps addresses, or leaves it alone. */
typedef void sley_origin_fn(struct sley_root *root);

/* The first host of the step. */
sley_origin_fn sley_origin_of_srun;

/* The host that mpirun runs on, which is usually rank 0's. */
sley_origin_fn sley_origin_of_open_mpi;

/* One of the two above: PMI serves both MPICH's mpirun and srun. */
sley_origin_fn sley_origin_of_pmi;

/* "HOST:PORT" of MPICH's mpirun, which tells its job from others; empty under other launchers. */
void sley_origin_hydra(char *text, size_t size);

/* MPICH's launcher and shell loops name no job, but one process starts all the ranks of a host. */
pid_t sley_origin_pid(void);

/* Whether `root` is this host, by its name or by one of its addresses. */
bool sley_origin_is_here(const struct sley_root *root);

#endif
