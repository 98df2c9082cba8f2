/* Seeing what a job is doing: who keeps the others waiting, and the flight record.
 * docs/hangs.md is the guide. */
#ifndef SLEY_WATCH_H
#define SLEY_WATCH_H

#include <sley/comm.h>

typedef enum sley_lag_scope {
    SLEY_LAG_ALL = 0,
    SLEY_LAG_COLLECTIVES = 1, /* all but barriers */
    SLEY_LAG_BARRIERS = 2     /* member barriers too */
} sley_lag_scope;

/* A rank's totals since start-up. A rank is late when it enters an operation in which another has
 * been waiting for 10 microseconds, or for about 2 milliseconds if that one is on another host. Its
 * lag is the time since the first began to wait. */
typedef struct sley_lag_info {
    size_t size; /* set this to sizeof(sley_lag_info) before the call */
    int64_t late_arrivals;
    int64_t lag_ns;
    int64_t worst_lag_ns;
    int64_t wait_ns; /* that it spent waiting for peers, and for their data */
} sley_lag_info;

/* Peers take no part, any thread may call, and it works after a failure. What it tells of a rank on
 * another host may be 0.2 s old. */
SLEY_API sley_status sley_comm_get_lag(const sley_comm *comm, sley_lag_info *info, int rank,
                                       sley_lag_scope scope);

/* The format of the flight records that this library writes. */
#define SLEY_FLIGHT_VERSION 1

/* Write what this host knows of every rank to the file `path`, as JSON that `sley explain` reads.
 * Any thread may call this at any time. */
SLEY_API sley_status sley_comm_dump(const sley_comm *comm, const char *path);

/* The same text, for free(), of another process's communicator, which takes no part and may be
 * stopped. `segment` is one of its links /proc/PID/fd/N that lead to /memfd:sley. */
SLEY_API sley_status sley_flight_read(char **json, const char *segment);

/* The folder in which failed communicators leave their records. Null if there is none. */
SLEY_API const char *sley_flight_folder(void);

#endif
