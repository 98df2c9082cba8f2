/* Start-up between hosts. Each host's usher reports its ranks to the root, over a TCP connection
 * that lasts only until the communicator has started. Once every rank is accounted for, the root
 * tells all the hosts where each is, and they then exchange what they need in rounds.
 *
 * No call waits: the usher sleeps on `watcher` between steps. */
#ifndef SLEY_TRANSPORT_ROLLCALL_H
#define SLEY_TRANSPORT_ROLLCALL_H

#include "base/error.h"
#include "transport/dial.h"

/* A host's ranks so far. */
struct sley_report {
    uint64_t token[2];
    int32_t size;
    int32_t usher;
    char hostname[72];
    struct sley_rankset ranks;
};

/* Where every rank is. */
struct sley_placement {
    uint64_t name, token[2]; /* the communicator's own, which the root has drawn */
    /* For all hosts, since UCX connects only within one: 4 if any host came by it, else 6. */
    int64_t ip_version;
    int32_t root_usher;
    uint16_t labels[SLEY_MAX_RANKS];
};

/* The root's view of one connection. */
struct sley_caller {
    struct sley_channel channel;
    int64_t since_ns;
    bool known; /* it has shown the token */
    struct sley_report report;
    bool has_piece;
    struct sley_bytes piece;
};

struct sley_rollcall {
    const struct sley_job *job;
    int watcher;                /* turns readable when a step has work */
    struct sley_report own;     /* the usher keeps `ranks` up to date */
    struct sley_rankset roster; /* the ranks that are known to have come, on any host */
    bool placed;
    struct sley_placement placement; /* at the root, the usher fills in the name and token */
    struct sley_ip routed;           /* this host's end of a connection between hosts */
    bool gathering;
    struct sley_bytes gathered;
    struct sley_error failure;

    /* Any host but the root. */
    struct sley_dialer dialer;
    struct sley_channel upward;
    struct sley_rankset reported;
    bool accepted;

    /* The root. */
    bool is_root;
    int listener; /* or -1 */
    struct sley_caller *callers;
    int caller_count;
};

sley_status sley_rollcall_open(struct sley_rollcall *call, const struct sley_job *job, int rank,
                               int size);

/* From now on this host is the root. */
sley_status sley_rollcall_lead(struct sley_rollcall *call);

/* Do what can be done now. A failure, this host's or another's, is final. */
sley_status sley_rollcall_step(struct sley_rollcall *call);

/* Once placed: give this host's piece of a round. When `gathering` has turned false, `gathered` has
 * all the hosts' pieces, one after another. */
sley_status sley_rollcall_gather(struct sley_rollcall *call, const void *piece, size_t bytes);

/* The ranks whose hosts hold up the current round, as far as this host knows. */
struct sley_rankset sley_rollcall_laggards(const struct sley_rollcall *call);

/* Tell the other hosts of the last error. A root goes on telling it to those that come later. */
void sley_rollcall_fail(struct sley_rollcall *call);

/* Whether frames are still on their way out. */
bool sley_rollcall_is_sending(const struct sley_rollcall *call);

void sley_rollcall_close(struct sley_rollcall *call);

#endif
