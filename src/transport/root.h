/* The root: the host at which the others report during start-up, and how to find it. */
#ifndef SLEY_TRANSPORT_ROOT_H
#define SLEY_TRANSPORT_ROOT_H

#include "transport/interface.h"

#define SLEY_ROOT_IPS 5

/* The root listens on the first of these that is free: the port that was given, if any, and then
 * some that follow from the job's name. */
#define SLEY_ROOT_PORTS 4

/* What a rank knows of the job before start-up. */
enum sley_spread {
    SLEY_ONE_HOST,
    SLEY_MAYBE_HOSTS, /* the network is tried only when ranks are slow to come */
    SLEY_MANY_HOSTS
};

struct sley_root {
    enum sley_spread spread;
    uint64_t host_key; /* of the root; 0 if that is rank 0's host */
    int port;          /* or 0 */
    char name[256];    /* to resolve, if there are no addresses */
    struct sley_ip ips[SLEY_ROOT_IPS];
};

/* Read "HOST", "HOST:PORT", an IPv6 address or "[ADDRESS]:PORT" from the variable `what`. */
sley_status sley_root_parse(struct sley_root *root, const char *text, const char *what);

/* Whether its name can only mean the host that it is used on. */
bool sley_root_is_local(const struct sley_root *root);

/* Port `index` of SLEY_ROOT_PORTS. */
int sley_root_port(const struct sley_root *root, uint64_t job_name, int index);

#endif
