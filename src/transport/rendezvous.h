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

struct sley_visitor {
    const struct sley_job *job;
    struct sley_hello hello;
    int pretend_host; /* each has a meeting place of its own */
    int64_t timeout_us;
    sley_status (*poll)(void *arg); /* called every few milliseconds; a failure ends the visit */
    void *arg;
    int usher_pid; /* set on a timeout: of the process that did not answer, or 0 */
};

/* Come to the meeting place. The usher gets the listening socket and a null segment. Any other
 * rank gets the segment and its connection. SLEY_ETIMEDOUT comes with a message. */
sley_status sley_rendezvous_arrive(int *socket, struct sley_segment **segment,
                                   struct sley_visitor *visitor);

/* Close a connection once the rank has settled in. If `st` says that it could not, the usher is
 * sent the last error. */
void sley_rendezvous_hang_up(int connection, sley_status st);

/* The usher's decisions. */
struct sley_usher {
    const struct sley_job *job;
    struct sley_segment *segment;
    /* Whether this rank, which is within its own size, may come in. It is told the error if not,
     * except that SLEY_EPENDING has it come again. */
    sley_status (*admit)(void *arg, const struct sley_hello *hello);
    /* An admitted rank has closed its connection. If it `complained`, the last error is its own.
     * Otherwise it has settled in, or died. */
    void (*hung_up)(void *arg, int rank, bool complained);
    /* Called after each event, and every few milliseconds. */
    bool (*is_done)(void *arg);
    /* Another descriptor whose turning readable is an event, or -1. */
    int (*descriptor)(void *arg);
    void *arg;
};

/* Serve the listening socket until done, and close it. Fails only if the system refuses. */
sley_status sley_rendezvous_serve(int listener, const struct sley_usher *usher);

#endif
