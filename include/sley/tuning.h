/* How an allreduce is carried out, and the ways to steer that. docs/tuning.md is the guide.
 *
 * A planner chooses for every call, from a model of the machine. Each of these overrides those
 * before it: a profile that `sley tune` measured, the SLEY_ALLREDUCE settings, a tuner plug-in, and
 * sley_comm_force(). All ranks go by rank 0's profile, settings and plug-in. */
#ifndef SLEY_TUNING_H
#define SLEY_TUNING_H

#include <sley/collective.h>

/* All give the same bits, but for the ring, atomic add and the network, which add in other orders.
 * The planner picks those only under SLEY_DETERMINISTIC=off, or the network for integers. */
typedef enum sley_algorithm {
    SLEY_ALGORITHM_AUTO = 0,
    SLEY_ALGORITHM_FLAG_IN_LINE = 1, /* serves at most 56 bytes */
    SLEY_ALGORITHM_ONE_SHOT = 2,
    /* Reduce-scatter, and then an allgather by put, by get or by broadcast. */
    SLEY_ALGORITHM_TWO_SHOT_PUT = 3,
    SLEY_ALGORITHM_TWO_SHOT_GET = 4,
    SLEY_ALGORITHM_TWO_SHOT_BROADCAST = 5,
    SLEY_ALGORITHM_RING = 6,
    SLEY_ALGORITHM_TREE = 7,
    SLEY_ALGORITHM_REDUCE_BROADCAST = 8,
    SLEY_ALGORITHM_ATOMIC_ADD = 9, /* serves only sums */
    /* These serve only ranks on several hosts, where the planner picks no other. */
    SLEY_ALGORITHM_HOST_DOUBLING = 10,
    SLEY_ALGORITHM_HOST_TWO_SHOT = 11,
    SLEY_ALGORITHM_IN_NETWORK = 12 /* serves what the network plug-in offers to reduce */
} sley_algorithm;

typedef enum sley_protocol {
    SLEY_PROTOCOL_AUTO = 0,
    SLEY_PROTOCOL_LINE = 1,     /* the data travels in the cache line of its flag */
    SLEY_PROTOCOL_CACHED = 2,   /* the result is left in the caches */
    SLEY_PROTOCOL_STREAMING = 3 /* a result that is not in place is written past the caches */
} sley_protocol;

/* What becomes of buffers that lie in windows. */
typedef enum sley_window_use {
    SLEY_WINDOWS_AUTO = 0,
    SLEY_WINDOWS_STAGED = 1, /* they are treated as any other memory */
    /* If every rank's `src` and `dst` lie in its own copies of windows, at any offsets, the ranks
     * read and write each other's buffers, and nothing is staged. */
    SLEY_WINDOWS_DIRECT = 2
} sley_window_use;

/* A zero member leaves that part to the planner. So does one that cannot serve the call. */
typedef struct sley_choice {
    size_t size;         /* sizeof(sley_choice) */
    int64_t algorithm;   /* a sley_algorithm */
    int64_t protocol;    /* a sley_protocol */
    int64_t chunk_bytes; /* of the message in one step; cut to what the staging holds */
    int64_t channels;    /* threads that share the work; a rank with fewer uses all that it has */
    int64_t windows;     /* a sley_window_use */
} sley_choice;

/* An allreduce to plan. */
typedef struct sley_query {
    size_t size; /* sizeof(sley_query) */
    int64_t ranks;
    int64_t threads; /* of the rank that has most; by default, a rank's share of the usable CPUs */
    int64_t count;
    int64_t dtype; /* a sley_dtype */
    int64_t op;    /* a sley_op */
    int64_t hosts; /* by default 1; to be explained, they hold even runs of the ranks */
} sley_query;

/* The names that settings and profiles use, such as "one-shot". Null past the last. */
SLEY_API const char *sley_algorithm_name(sley_algorithm algorithm);
SLEY_API const char *sley_protocol_name(sley_protocol protocol);

/* Impose `choice` on this rank's later allreduces, or with null hand them back to the planner.
 * Waits for the rank's queued operations. Every rank must impose the same; calls on which they
 * differ fail with SLEY_EMISMATCH. */
SLEY_API sley_status sley_comm_force(sley_comm *comm, const sley_choice *choice);

/* What the next such allreduce would use. Waits for the rank's queued operations; peers take no
 * part. The caller sets `choice->size`. */
SLEY_API sley_status sley_comm_get_choice(sley_comm *comm, sley_choice *choice, size_t count,
                                          sley_dtype dtype, sley_op op);

/* The same with no communicator, for ranks that would share this thread's CPUs and settings.
 * `text` receives the reasons in lines, cut to `capacity` bytes; it may be null. */
SLEY_API sley_status sley_planner_explain(sley_choice *choice, char *text, size_t capacity,
                                          const sley_query *query);

/* The format of the profiles that this library reads. */
#define SLEY_PROFILE_VERSION 1

/* How a profile names this machine. */
SLEY_API const char *sley_profile_machine(void);

/* Where this process looks for a profile. Null if nowhere. */
SLEY_API const char *sley_profile_path(void);

/* SLEY_EINVAL, with the line and the cause, if the profile is damaged, newer or another
 * machine's. */
SLEY_API sley_status sley_profile_check(const char *path);

/* A tuner plug-in is a shared library, named by SLEY_TUNER, that defines this function. It gets the
 * planner's choice and may change any member, or set it to zero. Every rank calls it, from any
 * thread, and remembers answers, so the same query must always get the same answer. Any status but
 * SLEY_OK refuses the allreduce. */
SLEY_API sley_status sley_tuner_choose(sley_choice *choice, const sley_query *query);

#endif
