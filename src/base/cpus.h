/* The CPUs that a thread may use. */
#ifndef SLEY_BASE_CPUS_H
#define SLEY_BASE_CPUS_H

#include <sley/core.h>

#include <sched.h>

struct sley_cpus {
    cpu_set_t mask; /* the affinity mask; never empty */
    int32_t quota;  /* the cgroup's limit in whole CPUs, rounded up; INT32_MAX if it has none */
};

void sley_cpus_read(struct sley_cpus *cpus);

/* The quota, read from files under `root`, which is "" outside tests. */
int32_t sley_cpu_quota(const char *root);

#endif
