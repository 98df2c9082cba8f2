/* The control block at the start of a communicator's segment: who the members are, what each is
 * doing, and the one failure that they all report. Only atomic adds ever wait for a lock in it, so
 * a rank that stops or dies at any point keeps no other from learning of it. */
#ifndef SLEY_COMM_CONTROL_H
#define SLEY_COMM_CONTROL_H

#include "base/cpus.h"
#include "base/error.h"
#include "base/process.h"
#include "base/wait.h"
#include "comm/ballot.h"
#include "comm/flight.h"
#include "comm/hosts.h"
#include "comm/network/remote.h"
#include "comm/recovery/ledger.h"
#include "comm/seat.h"
#include "comm/tuning.h"
#include "comm/watch/vigil.h"
#include "transport/job.h"

#include <pthread.h>

#define SLEY_CONTROL_MAGIC "SLEYCTRL"
#define SLEY_CONTROL_VERSION 1

/* A prime, so that ranks which add to evenly spaced tiles take different locks. */
#define SLEY_ADD_LOCKS 13

enum sley_member_state {
    SLEY_MEMBER_ABSENT,
    SLEY_MEMBER_ADMITTED, /* it has been sent the segment */
    SLEY_MEMBER_PRESENT,  /* it has filled in its record */
    SLEY_MEMBER_LEFT,
    SLEY_MEMBER_DEAD
};

/* The buffers whose sizes all ranks agree on. */
enum sley_buffer_id {
    SLEY_BUFFER_STAGING,
    SLEY_BUFFER_QUEUE,
    SLEY_BUFFER_COUNT
};

/* The smallest slot of staging. */
#define SLEY_STAGING_UNIT (384 * 1024)

/* A queue of sends holds a multiple of the first, up to the second. */
#define SLEY_QUEUE_UNIT 1024
#define SLEY_MAX_QUEUE (256 * 1024)

/* A rank's number among those that have the same affinity mask. */
struct sley_place {
    int32_t rank, ranks;
};

struct sley_member {
    struct sley_flight flight;
    struct sley_vigil vigil;

    /* Rung when a signal in this rank's windows changes, and on failure. */
    _Alignas(SLEY_APART) struct sley_bell bell;

    _Alignas(SLEY_APART) _Atomic int32_t state;
    int32_t pid;
    int32_t threads;     /* as asked for, or 0; settled before `started` */
    bool watched;        /* whether a thread holds `life` */
    atomic_bool excused; /* it has finalized or called exit(), so its end is no fault in itself */
    bool polled;         /* the system has no robust mutexes, so peers ask after `process` */
    union {
        pthread_mutex_t life;
        struct sley_process process;
    };
    struct sley_cpus cpus;
    struct sley_place place;            /* as in its first forebear; zeros if it has none */
    int64_t buffers[SLEY_BUFFER_COUNT]; /* as asked for, or 0 */
    int32_t parent_rank;                /* or -1 */
    int32_t pretend_host;               /* its label in SLEY_HOSTS, as in its first forebear */

    struct sley_remote_member network;
    struct sley_seat seat;
    struct sley_ballot_box ballots;
    struct sley_ledger_pages ledger_pages;

    /* This rank's candidate for the communicator's failure. Claimed once, by one thread. */
    atomic_bool error_claimed;
    struct sley_error error;

    /* Blocks of this rank's windows share these in turn; see comm/add.h. */
    struct sley_add_lock {
        _Alignas(SLEY_APART) _Atomic int32_t holder; /* 1 + its rank, or 0 */
        _Atomic int32_t heir;   /* likewise: a slow waiter, who has the next turn */
        _Atomic uint32_t turns; /* that have ended */
        struct sley_bell bell;  /* for the heir */
    } add_locks[SLEY_ADD_LOCKS];
};

struct sley_control {
    char magic[8];
    uint32_t version;
    uint32_t size;          /* ranks */
    uint32_t member_offset; /* bytes from here to the first member */
    uint32_t member_bytes;
    int32_t transport;
    int32_t usher; /* the rank that let the others in */
    char host[68];
    struct sley_job job; /* random: its name is the hash, and its children's jobs derive from it */

    /* Settled before `started`. */
    char name[SLEY_MAX_NAME + 1];
    uint64_t parent_hash;
    int64_t buffers[SLEY_BUFFER_COUNT];
    struct sley_hosts hosts;
    int32_t most_threads; /* of any rank */
    bool crowded;         /* the ranks' threads outnumber their cores */

    _Atomic int64_t usher_ns; /* when the usher last looked at its socket */
    _Atomic uint32_t started;
    struct sley_bell start_bell;
    struct sley_remote_control network;

    _Alignas(SLEY_APART) _Atomic uint32_t failed_by; /* 1 + the rank whose `error` it is, or 0 */
    _Alignas(SLEY_APART) _Atomic uint64_t verdicts;  /* how many the seats have published */
    _Alignas(SLEY_APART) struct sley_ledger_head ledger;
    struct sley_host_vigil vigil;
    _Alignas(SLEY_APART) struct sley_tuning tuning;
    struct sley_member members[];
};

/* The block's length in the segment. */
int64_t sley_control_bytes(int size);

/* Fill in a zeroed block. */
sley_status sley_control_init(struct sley_control *control, int size, int transport);

/* Make this thread's last error the communicator's failure, unless it has one already, and wake
 * every rank. Returns the failure that stands, as the last error. */
sley_status sley_control_fail(struct sley_control *control, int rank);

/* The same without waiting, and with no result. `rank` may be on another host. */
void sley_control_offer(struct sley_control *control, int rank);

/* SLEY_OK, or the communicator's failure, as the last error. */
static inline sley_status sley_control_status(struct sley_control *control)
{
    uint32_t by = atomic_load(&control->failed_by);
    return by == 0 ? SLEY_OK : sley_error_raise(&control->members[by - 1].error);
}

static inline const char *sley_member_hostname(const struct sley_control *control, int rank)
{
    const struct sley_remote_member *network = &control->members[rank].network;
    return network->is_mirror ? network->hostname : control->host;
}

/* Whether two ranks draw on the same CPUs, as the containers of one machine do. */
static inline bool sley_same_machine(const struct sley_control *control, int one, int other)
{
    return control->members[one].network.machine == control->members[other].network.machine;
}

/* Append "rank 2 (pid 4711 on host)". */
void sley_append_member(char *text, size_t size, const struct sley_control *control, int rank);

/* Settle every member's `threads`, and `most_threads` and `crowded`, from the members' CPUs. */
void sley_control_share_cpus(struct sley_control *control);

#endif
