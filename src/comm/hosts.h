/* Which ranks share a host. Hosts are numbered in the order of their lowest ranks. */
#ifndef SLEY_COMM_HOSTS_H
#define SLEY_COMM_HOSTS_H

#include <sley/core.h>

struct sley_hosts {
    int32_t count;
    uint16_t host_of[SLEY_MAX_RANKS];
    uint16_t local_of[SLEY_MAX_RANKS];  /* a rank's place among those of its host */
    uint16_t ranks[SLEY_MAX_RANKS];     /* by host, and then ascending */
    uint16_t start[SLEY_MAX_RANKS + 1]; /* where each host begins in `ranks` */
};

/* Ranks with equal `labels`, which are below SLEY_MAX_RANKS, share a host. */
void sley_hosts_init(struct sley_hosts *hosts, const uint16_t *labels, int size);

static inline int sley_host_size(const struct sley_hosts *hosts, int host)
{
    return hosts->start[host + 1] - hosts->start[host];
}

static inline int sley_host_rank(const struct sley_hosts *hosts, int host, int local_rank)
{
    return hosts->ranks[hosts->start[host] + local_rank];
}

/* The label that SLEY_HOSTS gives `rank`; 0 if it is unset. */
sley_status sley_pretend_host(int *label, int rank);

#endif
