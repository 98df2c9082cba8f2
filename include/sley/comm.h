/* Communicators: a fixed set of ranks, each a process or a thread.
 *
 * A handle is one rank. One thread at a time may call on it, except where a function says
 * otherwise. Its operations run in call order, whatever their streams. A handle that has been
 * destroyed, was inherited across a fork or never was one is refused with SLEY_EINVAL.
 *
 * Failure is a state. Once a peer has died, a deadline has passed or calls have disagreed, every
 * rank's current and later collectives return that first error. */
#ifndef SLEY_COMM_H
#define SLEY_COMM_H

#include <sley/core.h>
#include <sley/stream.h>

#define SLEY_MAX_THREADS 256
#define SLEY_MAX_NAME 63 /* bytes */

typedef struct sley_comm sley_comm;

/* Names one communicator before it exists. Plain bytes: copy them to every rank by any means. */
typedef struct sley_unique_id {
    unsigned char bytes[128];
} sley_unique_id;

typedef enum sley_switch {
    SLEY_DEFAULT = 0,
    SLEY_ON = 1,
    SLEY_OFF = 2
} sley_switch;

/* Ranks may give different options. In a split, a member left at zero takes the parent's value,
 * except for `name`, `share` and `bind`. */
typedef struct sley_comm_options {
    size_t size; /* sizeof(sley_comm_options) */
    /* How long start-up, or any one wait for a peer, may last. Default: SLEY_TIMEOUT. */
    int64_t timeout_us;
    /* Threads that compute for this rank, the caller included. Default: SLEY_THREADS, or else the
     * rank's share of the usable CPUs. */
    int64_t threads;
    /* For people to tell communicators apart. Rank 0's stands. Default: the hash, in hex. */
    const char *name;

    /* These four are each a sley_switch. */

    /* Init, finalize and destroy return at once, and go on in the background. sley_comm_status()
     * and sley_comm_wait() tell how they end. An operation first waits for init. Default: off. */
    int64_t nonblocking;
    /* For a split: use the parent's threads and scratch memory. The relatives then count as one
     * handle, called by one thread at a time and with one order of operations. They may be
     * destroyed in any order. Default: off. */
    int64_t share;
    /* Call sley_comm_bind() at the end of a blocking sley_comm_init() or sley_comm_init_env().
     * The other ways to make a communicator refuse SLEY_ON. Default: SLEY_BIND. */
    int64_t bind;
    /* Refuse a buffer that is not mapped, or is read-only and would be written. This costs a
     * system call for each buffer that is not registered. Default: SLEY_CHECK_POINTERS. */
    int64_t check_pointers;

    /* The sizes of the protocols' buffers. All ranks use the smallest that any asks for. */

    /* One slot of the staging that collectives and fused operators pass through, from 384 KiB to
     * 64 MiB. Default: SLEY_STAGING_BYTES, or else 384 KiB for each thread, up to 3 MiB. */
    int64_t staging_bytes;
    /* The queue that sends from one rank to another pass through, from 1 to 256 KiB. Default:
     * SLEY_QUEUE_BYTES, or else the most that keeps all the queues to a rank within 2.5 MiB. */
    int64_t queue_bytes;
} sley_comm_options;

/* Make the id on a host that will have one of the ranks: it holds that host's addresses. This opens
 * no port. */
SLEY_API sley_status sley_unique_id_create(sley_unique_id *id);

/* Join the communicator `id` as `rank` of `size`. Blocks until all ranks have joined, in any
 * order. On timeout the error lists the ranks that did not.
 *
 * A non-blocking init that has returned SLEY_OK gives a handle, which must be destroyed however
 * start-up ends. */
SLEY_API sley_status sley_comm_init(sley_comm **comm, const sley_unique_id *id, int rank, int size,
                                    const sley_comm_options *options);

/* The same, with rank, size and job taken from a launcher's environment: `sley run`, torchrun,
 * mpirun or srun. A process that no launcher started becomes rank 0 of 1. A job may do this any
 * number of times, one after another. */
SLEY_API sley_status sley_comm_init_env(sley_comm **comm, const sley_comm_options *options);

/* Set block r of `dst` to the `bytes` at `src` on rank r, by any means, such as MPI. To fail,
 * return sley_fail(). */
typedef sley_status sley_allgather_fn(void *dst, const void *src, size_t bytes, void *arg);

/* The same, with the ranks introduced by one call of `allgather`, made on this thread before the
 * return. */
SLEY_API sley_status sley_comm_init_allgather(sley_comm **comm, sley_allgather_fn *allgather,
                                              void *arg, int rank, int size,
                                              const sley_comm_options *options);

/* Make all `size` ranks at once, for the threads of this process: comms[i] is rank i. */
SLEY_API sley_status sley_comm_init_all(sley_comm **comms, int size,
                                        const sley_comm_options *options);

#define SLEY_NO_COLOR (-1)

/* Make a communicator of the ranks that give the same `color`, which is not negative. They are
 * numbered by `key`, and then by their rank in `parent`. SLEY_NO_COLOR gives a null child.
 *
 * A blocking collective of `parent`, as described in <sley/collective.h>. Its errors name ranks of
 * the parent. From then on, each of the two fails, and is destroyed, apart from the other. */
SLEY_API sley_status sley_comm_split(sley_comm **child, sley_comm *parent, int color, int key,
                                     const sley_comm_options *options);

/* The same, with all the ranks in their order. */
SLEY_API sley_status sley_comm_duplicate(sley_comm **child, sley_comm *parent,
                                         const sley_comm_options *options);

/* The rank's last collective. Success means that every rank has ended all its collectives well.
 * After it the handle only answers queries, until it is destroyed. Optional. */
SLEY_API sley_status sley_comm_finalize(sley_comm *comm);

/* Let the rank's queued operations end, then leave and free the handle, its windows included.
 * Waits for no peer to do likewise, and works after a failure. A start-up still in progress is
 * aborted. Null, or anything else that is not a handle of this process, is ignored. */
SLEY_API void sley_comm_destroy(sley_comm *comm);

/* Fail the communicator with SLEY_EABORTED on every rank, which ends every wait on it, start-up
 * included. The same happens to this rank's descendants that share its resources. Any thread may
 * call this at any time, even while another destroys the handle. */
SLEY_API void sley_comm_abort(sley_comm *comm);

/* Say that the calling thread is the rank. If it ends, however it ends, before the handle is
 * destroyed, peers take the rank for dead at once; they would otherwise wait out their deadline.
 * Communicators made from this one inherit the tie. The handle must still be destroyed. */
SLEY_API sley_status sley_comm_tie_to_thread(sley_comm *comm);

/* The communicator's failure, with its message and ranks as the last error; SLEY_EPENDING during a
 * non-blocking init or finalize; else SLEY_OK. Never waits. Any thread may call this at any time.
 *
 * It also looks for peers that have died, and fails the communicator if it finds one. A peer that
 * finalized, destroyed its handle or called exit() is at fault only once it is needed. */
SLEY_API sley_status sley_comm_status(const sley_comm *comm);

/* The same, after waiting for a non-blocking init or finalize. SLEY_EPENDING means that the
 * timeout came first, which does no harm; by default there is none. */
SLEY_API sley_status sley_comm_wait(sley_comm *comm, int64_t timeout_us);

/* Replace the `timeout_us` option for the operations that this rank starts from now on, queued ones
 * included. It is positive, or SLEY_TIMEOUT_NEVER. Peers take no part; any thread may call this. */
SLEY_API sley_status sley_comm_set_timeout(sley_comm *comm, int64_t timeout_us);

/* Take no part in the next collective, as if it had been refused for a bad argument: peers that
 * make the call get SLEY_EPEER with `reason`. For a front end that has checks of its own. */
SLEY_API sley_status sley_comm_refuse(sley_comm *comm, const char *reason, sley_stream *stream);

/* Returns true to abort any start-up that the thread is in. To end other waits, it may call
 * sley_comm_abort(); it may use no handle that the waiting call uses in any other way. */
typedef bool sley_wait_hook(void *arg);

/* Have this thread call `hook` whenever it wakes in a wait, which is then at least 30 times a
 * second. This is how a program answers Ctrl-C. Null removes it. */
SLEY_API void sley_set_wait_hook(sley_wait_hook *hook, void *arg);

/* `cancelled` is true if earlier work on the stream has failed; see <sley/stream.h>. */
typedef sley_status sley_comm_fn(sley_comm *comm, void *arg, bool cancelled);

/* Call `fn` once, in stream order and in its turn among the communicator's operations. Calls that
 * it makes on `comm` must take the null stream, and run at once. This is how to queue an operation
 * whose arguments earlier work on the stream produces. */
SLEY_API sley_status sley_comm_call(sley_comm *comm, sley_comm_fn *fn, void *arg,
                                    sley_stream *stream);

/* These return -1 or null for a bad argument, and all but the first two also before start-up has
 * ended well. Any thread may call them, and so may a forked child. <sley/comm_info.h> has more. */
SLEY_API int sley_comm_rank(const sley_comm *comm);
SLEY_API int sley_comm_size(const sley_comm *comm);
SLEY_API int sley_comm_threads(const sley_comm *comm);

/* How this rank reaches `peer`: "shm", "test", or the network plug-in's name, such as "ucx". */
SLEY_API const char *sley_comm_transport(const sley_comm *comm, int peer);

#endif
