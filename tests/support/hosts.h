/* The test hosts of scripts/hosts, whose layout fork_ranks() and run_processes() follow. */
#ifndef TEST_HOSTS_H
#define TEST_HOSTS_H

#include <stdbool.h>

/* Whether the hosts are network namespaces, and not just pretended by SLEY_HOSTS. */
bool hosts_are_real(void);

/* Whether there are several hosts, real or pretended. */
bool spans_hosts(void);

/* The number of `rank`'s host; 0 if there is only one. */
int host_of(int rank);

/* Move this process to `rank`'s host, if the hosts are real. */
void move_to_host_of(int rank);

/* Pull out or plug in the cable of `rank`'s real host. Packets then vanish without an answer. */
void plug_host_of(int rank, bool in);

#endif
