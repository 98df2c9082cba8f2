/* Communicators: a fixed set of ranks, each a process or a thread.
 *
 * A handle is one rank. One thread at a time may call on it, except where a function says
 * otherwise. Its operations run in call order, whatever their streams.
 *
 * Failure is a state. Once a peer has died, a deadline has passed or calls have disagreed, every
 * rank's current and later collectives return that first error. */
#ifndef SLEY_COMM_H
#define SLEY_COMM_H

#include <sley/core.h>
#include <sley/stream.h>

#define SLEY_MAX_THREADS 256

typedef struct sley_comm sley_comm;

/* Names one communicator before it exists. Plain bytes: copy them to every rank by any means. */
typedef struct sley_unique_id {
    unsigned char bytes[128];
} sley_unique_id;

typedef struct sley_comm_options {
    size_t size; /* sizeof(sley_comm_options) */
    /* How long start-up, or any one wait for a peer, may last. Default: SLEY_TIMEOUT. */
    int64_t timeout_us;
    /* Threads that compute for this rank, the caller included. Ranks may differ. Default:
     * SLEY_THREADS, or else the rank's share of the usable CPUs. */
    int64_t threads;
} sley_comm_options;

SLEY_API sley_status sley_unique_id_create(sley_unique_id *id);

/* Join the communicator `id` as `rank` of `size`. Blocks until all ranks have joined, in any
 * order. On timeout the error lists the ranks that did not. */
SLEY_API sley_status sley_comm_init(sley_comm **comm, const sley_unique_id *id, int rank, int size,
                                    const sley_comm_options *options);

/* The same, with rank, size and job taken from a launcher's environment: `sley run`, torchrun,
 * mpirun or srun. A process that no launcher started becomes rank 0 of 1. */
SLEY_API sley_status sley_comm_init_env(sley_comm **comm, const sley_comm_options *options);

/* Make all `size` ranks at once, for the threads of this process: comms[i] is rank i. */
SLEY_API sley_status sley_comm_init_all(sley_comm **comms, int size,
                                        const sley_comm_options *options);

/* Let the rank's queued operations end, then leave and free the handle, its windows included.
 * Waits for no peer to do likewise, and works after a failure. Null is ignored. */
SLEY_API void sley_comm_destroy(sley_comm *comm);

/* Fail the communicator with SLEY_EABORTED on every rank, which ends every wait on it. Any thread
 * may call this at any time before the handle is destroyed. */
SLEY_API void sley_comm_abort(sley_comm *comm);

/* The communicator's failure, with its message and ranks as the last error; SLEY_OK if it has
 * none. Never blocks. Any thread may call this. */
SLEY_API sley_status sley_comm_status(const sley_comm *comm);

/* `cancelled` is true if earlier work on the stream has failed; see <sley/stream.h>. */
typedef sley_status sley_comm_fn(sley_comm *comm, void *arg, bool cancelled);

/* Call `fn` once, in stream order and in its turn among the communicator's operations. Calls that
 * it makes on `comm` must take the null stream, and run at once. This is how to queue an operation
 * whose arguments earlier work on the stream produces. */
SLEY_API sley_status sley_comm_call(sley_comm *comm, sley_comm_fn *fn, void *arg,
                                    sley_stream *stream);

/* These return -1 or null for a null handle. Any thread may call them. */
SLEY_API int sley_comm_rank(const sley_comm *comm);
SLEY_API int sley_comm_size(const sley_comm *comm);
SLEY_API int sley_comm_threads(const sley_comm *comm);

/* How this rank reaches `peer`: "shm" or "test". */
SLEY_API const char *sley_comm_transport(const sley_comm *comm, int peer);

#endif
