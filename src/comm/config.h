/* What a rank brings to start-up: the caller's options over the settings, or over the parent's. */
#ifndef SLEY_COMM_CONFIG_H
#define SLEY_COMM_CONFIG_H

#include "comm/comm.h"

struct sley_config {
    int64_t timeout_us; /* positive, or SLEY_TIMEOUT_NEVER */
    int threads;        /* 0 for the rank's share */
    char name[SLEY_MAX_NAME + 1];
    bool nonblocking, share, bind, check_pointers;
    int64_t buffers[SLEY_BUFFER_COUNT]; /* 0 where the rank has no wish */
    int transport;
    const struct sley_family *family;
    struct sley_cpus cpus;
    struct sley_place place;
    bool watched;       /* false if all the ranks are in one process, and so die together */
    sley_comm *parent;  /* or null */
    const int *members; /* with a parent: its rank for each of the child's */
};

/* `may_bind` is false for the calls that never bind their thread. */
sley_status sley_config_read(struct sley_config *config, const sley_comm_options *options,
                             sley_comm *parent, bool may_bind);

/* The slot of staging when nobody asks for a size, and the busiest rank has `threads`. */
int64_t sley_config_usual_staging(int64_t threads);

/* Once all are present: settle the buffer sizes, from every member's wishes. */
void sley_config_agree(struct sley_control *control);

#endif
