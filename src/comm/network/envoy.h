/* The usher's dealings with other hosts during start-up. */
#ifndef SLEY_COMM_NETWORK_ENVOY_H
#define SLEY_COMM_NETWORK_ENVOY_H

#include "comm/config.h"
#include "transport/rollcall.h"

struct sley_envoy {
    sley_comm *comm;
    const struct sley_job *job;
    int64_t since_ns;           /* when start-up began */
    struct sley_rollcall *call; /* null until the network is first needed */

    /* Called while the envoy waits; a failure ends start-up. */
    sley_status (*poll)(void *arg);
    void *arg;
};

/* `job`, with what the parent or SLEY_HOSTS tells of where its `size` ranks are. */
sley_status sley_envoy_locate(struct sley_job *job, const struct sley_config *config, int size);

/* While ranks are still coming: report those of this host, and hear of the others. Sets `*placed`
 * once all have come, on several hosts. Does not wait. */
sley_status sley_envoy_step(struct sley_envoy *envoy, bool *placed);

/* A descriptor that turns readable when a step has work, or -1. */
int sley_envoy_descriptor(const struct sley_envoy *envoy);

/* After that: have every rank connect, fill in the mirrors, and wait for all hosts to have done
 * likewise. */
sley_status sley_envoy_introduce(struct sley_envoy *envoy, const struct sley_config *config);

/* Tell the other hosts of the last error. Later steps tell those that come late. */
void sley_envoy_fail(struct sley_envoy *envoy);

void sley_envoy_close(struct sley_envoy *envoy);

/* Append why this host has not reached the root, if it has not. Any of its ranks may. */
void sley_append_root_trouble(char *text, size_t size, const struct sley_control *control);

#endif
