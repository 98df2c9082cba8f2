/* What a communicator knows of itself and of its ranks. No peer takes part in these calls, any
 * thread may make them, and they work after a failure. Strings last as long as the handle. */
#ifndef SLEY_COMM_INFO_H
#define SLEY_COMM_INFO_H

#include <sley/comm.h>

/* Hosts are numbered from 0 in the order of their lowest ranks, and a host's ranks have local
 * ranks in their order. These return -1 for a bad argument, or before start-up has ended well. */
SLEY_API int sley_comm_hosts(const sley_comm *comm);
SLEY_API int sley_comm_host_of(const sley_comm *comm, int rank);
SLEY_API int sley_comm_local_rank_of(const sley_comm *comm, int rank);
SLEY_API int sley_comm_local_size(const sley_comm *comm, int host);
SLEY_API int sley_comm_rank_at(const sley_comm *comm, int host, int local_rank);

/* What `rank` was in the communicator that this one was made from; -1 if it was in none. */
SLEY_API int sley_comm_parent_rank_of(const sley_comm *comm, int rank);

typedef struct sley_comm_info {
    size_t size; /* set this to sizeof(sley_comm_info) before the call */
    const char *name;
    uint64_t hash;        /* the same on every rank, and never 0 */
    uint64_t parent_hash; /* 0 unless it was split from another */
    int64_t operations;   /* the collectives that this rank has entered or refused */
    int64_t timeout_us;   /* positive, or SLEY_TIMEOUT_NEVER */
    /* Memory in use, in bytes. */
    int64_t shared_bytes;     /* by all the ranks of this host together, windows included */
    int64_t private_bytes;    /* in this rank's pools, one of which relatives may share */
    int64_t registered_bytes; /* of this rank's buffers, counting overlaps once */
    /* The buffer sizes that the ranks agreed on. */
    int64_t staging_bytes;
    int64_t queue_bytes;
} sley_comm_info;

SLEY_API sley_status sley_comm_get_info(const sley_comm *comm, sley_comm_info *info);

typedef enum sley_peer_state {
    SLEY_PEER_ALIVE = 0,
    SLEY_PEER_LEFT = 1, /* it destroyed its handle */
    SLEY_PEER_DEAD = 2  /* its process ended first */
} sley_peer_state;

typedef struct sley_peer_info {
    size_t size; /* set this to sizeof(sley_peer_info) before the call */
    const char *hostname;
    int64_t pid;
    int64_t state; /* a sley_peer_state */
    int64_t threads;
    int64_t cpus;       /* in its affinity mask at start-up */
    int64_t operations; /* as in sley_comm_info */
} sley_peer_info;

SLEY_API sley_status sley_comm_get_peer(const sley_comm *comm, sley_peer_info *info, int rank);

#endif
