/* Transfers and signals from rank 0 to rank 1, timed in several forms and checked. */
#ifndef SLEY_TOOL_BENCH_ONESIDED_TRIAL_H
#define SLEY_TOOL_BENCH_ONESIDED_TRIAL_H

#include "util.h"

#define STRIDED_ROW_BYTES 256

enum onesided_operation {
    ONESIDED_GET,
    ONESIDED_PUT,
    ONESIDED_SIGNAL /* a put, then a signal and its answer */
};

/* In the order in which they take turns. */
enum transfer_form {
    FORM_ASYNC,
    FORM_OVERLAP, /* FORM_ASYNC, with FORM_COMPUTE between its start and its wait */
    FORM_PINGPONG,
    FORM_STAGED,
    FORM_STRIDED,
    FORM_COMPUTE, /* no transfer: the caller is busy for as long as a direct one takes */
    FORM_MEMCPY,
    FORM_DIRECT,
    TRANSFER_FORMS
};

enum round_trip_form {
    FORM_SIGNAL,
    FORM_CACHELINE, /* bare stores and loads on the same words */
    ROUND_TRIP_FORMS
};

struct onesided_trial {
    enum onesided_operation operation;
    int64_t most_bytes, tile_bytes;
    double seconds; /* for each size */

    /* Set by onesided_trial_open(). */
    sley_comm *comm;
    sley_comm *alone; /* rank 0 by itself, so that timing needs no help from rank 1 */
    sley_window *window;
    struct pool pool;
    char *local, *tiles;
    int64_t sent; /* the latest signal */
};

/* Collective. Rank 1 then answers signals, and returns only when rank 0 closes. */
sley_status onesided_trial_open(struct onesided_trial *trial, sley_comm *comm);
sley_status onesided_trial_close(struct onesided_trial *trial);

/* Rank 0's. Each gives the microseconds of every form, or 0 for one that cannot run. */
sley_status onesided_time_transfers(struct onesided_trial *trial, double us[TRANSFER_FORMS],
                                    int64_t bytes);
sley_status onesided_time_round_trips(struct onesided_trial *trial, double us[ROUND_TRIP_FORMS]);

#endif
