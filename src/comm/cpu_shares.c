/* Dividing each machine's CPUs among its ranks. */
#include "comm/control.h"

#include <sley/comm.h>

/* The CPUs that are this rank's own, counting one that several ranks may use as a fraction. */
static double share_of(const struct sley_cpus *cpus, const int *users, int size)
{
    double share = 0;
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, &cpus->mask))
            share += 1.0 / users[cpu];
    }
    /* The ranks of a host nearly always share one cgroup. */
    double allowed = (double)cpus->quota / size;
    return (share < allowed ? share : allowed) + 1e-6;
}

/* `first` is the lowest rank of its machine. */
static void share_machine(struct sley_control *control, int first, struct sley_rankset *done)
{
    int size = (int)control->size;
    int users[CPU_SETSIZE] = {0};
    int ranks = 0;
    for (int r = first; r < size; r++) {
        if (!sley_same_machine(control, r, first))
            continue;
        ranks++;
        for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
            users[cpu] += CPU_ISSET(cpu, &control->members[r].cpus.mask) != 0;
    }
    for (int r = first; r < size; r++) {
        if (!sley_same_machine(control, r, first))
            continue;
        sley_rankset_add(done, r);
        struct sley_member *member = &control->members[r];
        int share = (int)share_of(&member->cpus, users, ranks);
        if (member->threads == 0)
            member->threads = (int32_t)sley_min(sley_max(share, 1), SLEY_MAX_THREADS);
        control->most_threads = (int32_t)sley_max(control->most_threads, member->threads);
        control->crowded = control->crowded || member->threads > share;
    }
}

void sley_control_share_cpus(struct sley_control *control)
{
    struct sley_rankset done = {0};
    for (int r = 0; r < (int)control->size; r++) {
        if (!sley_rankset_has(&done, r))
            share_machine(control, r, &done);
    }
}
