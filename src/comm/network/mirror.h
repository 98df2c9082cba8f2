/* Copying a rank's record, and the communicator's failure, into another host's control block. */
#ifndef SLEY_COMM_NETWORK_MIRROR_H
#define SLEY_COMM_NETWORK_MIRROR_H

#include "comm/notice.h"

/* Changes whenever the record of a local rank does. */
uint64_t sley_mirror_digest(const sley_comm *comm, int rank);

/* Send `peer` the record of a local rank. A brief one leaves out its stamps. */
void sley_mirror_send_record(sley_comm *comm, int peer, int rank, bool brief);

/* Send `peer` the failure, if there is one. */
void sley_mirror_send_failure(sley_comm *comm, int peer);

sley_notice_fn sley_mirror_hear_record, sley_mirror_hear_failure;

/* Learn of `rank`'s clock from a time that it read just before it sent a notice. */
void sley_mirror_note_clock(const sley_comm *comm, int rank, int64_t their_ns);

/* A time on the clock of `rank`'s host, as this host would have read it on hearing of it. */
int64_t sley_mirror_time(const sley_comm *comm, int rank, int64_t their_ns);

/* Take a remote rank for dead. */
void sley_mirror_lose(sley_comm *comm, int rank, enum sley_loss loss);

/* A remote rank has said that it is leaving. */
void sley_mirror_part(sley_comm *comm, int rank);

void sley_ring_local_bells(const sley_comm *comm);

/* Where the facts of a whole host are. */
static inline struct sley_remote_member *sley_mirror_host(const sley_comm *comm, int host)
{
    return &sley_comm_member(comm, sley_host_rank(comm->hosts, host, 0))->network;
}

#endif
