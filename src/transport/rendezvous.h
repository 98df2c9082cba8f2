/* Start-up within a host. The ranks of a job meet at an abstract Unix socket, which leaves no file
 * and opens no network port. Whichever comes first is the usher: it creates the segment and hands
 * it to each of the others, after checking their user and the job's token. */
#ifndef SLEY_TRANSPORT_RENDEZVOUS_H
#define SLEY_TRANSPORT_RENDEZVOUS_H

#include "transport/job.h"
#include "transport/segment.h"

/* What a rank says of itself. */
struct sley_hello {
    int32_t rank, size;
    int32_t pid;
    int32_t transport;
};

/* Come to the meeting place. The usher gets the listening socket and a null segment. Any other
 * rank gets the segment and its connection, to close once it has settled in. SLEY_ETIMEDOUT comes
 * with a message. */
sley_status sley_rendezvous_arrive(int *socket, struct sley_segment **segment,
                                   const struct sley_job *job, const struct sley_hello *hello,
                                   int64_t timeout_us);

/* The usher's decisions. A failure of any of them ends the meeting. */
struct sley_usher {
    const struct sley_job *job;
    struct sley_segment *segment;
    /* Whether this rank may come in. It is told the error if not. */
    sley_status (*admit)(void *arg, const struct sley_hello *hello);
    /* An admitted rank has closed its connection: it has settled in, or died. */
    sley_status (*hung_up)(void *arg, int rank);
    /* Called after each event, and every few milliseconds. Sets `done` once all are in. */
    sley_status (*poll)(void *arg, bool *done);
    void *arg;
};

/* Serve the listening socket until done, and close it. */
sley_status sley_rendezvous_serve(int listener, const struct sley_usher *usher);

#endif
