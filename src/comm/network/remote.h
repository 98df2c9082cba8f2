/* What the control block holds only for a communicator that spans hosts.
 *
 * Each host has a block of its own. In it, the record of a rank on another host is a mirror, which
 * news keeps up to date. So all that reads the records works as within a host, a moment later. */
#ifndef SLEY_COMM_NETWORK_REMOTE_H
#define SLEY_COMM_NETWORK_REMOTE_H

#include "transport/node.h"

/* Why a remote rank counts as dead. */
enum sley_loss {
    SLEY_LOSS_NONE,   /* it is not, or its own host said so */
    SLEY_LOSS_BROKEN, /* a connection to it has closed, or could not be made */
    SLEY_LOSS_SILENT  /* its host has passed the heartbeat limit */
};

struct sley_remote_member {
    bool is_mirror;
    atomic_bool elsewhere; /* during start-up: it is known to have come, on some host */
    atomic_bool connected; /* during start-up: the four below are filled in */
    uint64_t machine;      /* ranks with the same key share CPUs; 0 within one host */
    char hostname[72];
    struct sley_ip ip;
    struct sley_node_address address;

    _Atomic int64_t beat_ns;  /* of a local rank: when its progress thread last ran */
    _Atomic int32_t loss;     /* an enum sley_loss */
    _Atomic int64_t gone_ns;  /* when this host learnt that it had gone */
    _Atomic int64_t claim_ns; /* when a local rank began to write the mirror, or 0 */
    _Atomic int64_t taken_ns; /* when what the mirror shows was read, by its host's clock */
    _Atomic int64_t seat_taken_ns, verdict_as_sent; /* likewise, for its seat */

    /* Of its whole host, in the record of the host's lowest rank. */
    _Atomic int64_t heard_ns;   /* its last heartbeat */
    _Atomic int64_t traffic_ns; /* its last message of any kind */
    _Atomic int32_t speaker;    /* the rank that last sent the host's news */
    _Atomic int64_t shift_ns;   /* our clock less theirs, plus the shortest time that news takes */
    _Atomic int64_t shift_at_ns;
};

struct sley_remote_control {
    atomic_bool placed; /* during start-up: the ranks are on several hosts, and may connect */
    struct sley_interface interface;
    _Atomic char trouble[512]; /* during start-up: why this host has not reached the root */
};

#endif
