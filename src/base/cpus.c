#include "base/cpus.h"

#include "base/util.h"

#include <sley/info.h>

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Read up to two numbers from a file. A word such as "max" reads as 0. */
static void read_numbers(const char *folder, const char *name, int64_t numbers[2])
{
    char path[2 * PATH_MAX];
    char line[64];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    numbers[0] = numbers[1] = 0;
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    if (fgets(line, sizeof line, file)) {
        char *rest = NULL;
        numbers[0] = strtoll(line, &rest, 10);
        numbers[1] = strtoll(rest, NULL, 10);
    }
    fclose(file);
}

static int64_t quota_in(const char *folder)
{
    int64_t limit[2];
    read_numbers(folder, "cpu.max", limit);
    if (limit[0] <= 0) {
        int64_t period[2];
        read_numbers(folder, "cpu.cfs_quota_us", limit);
        read_numbers(folder, "cpu.cfs_period_us", period);
        limit[1] = period[0];
    }
    return limit[0] > 0 && limit[1] > 0 ? sley_div_up(limit[0], limit[1]) : INT32_MAX;
}

/* The tightest limit from the group up to the mount. A container often sees the host's path to
 * its group but has the group itself at the mount, which the walk reaches too. */
static int64_t quota_above(const char *root, const char *mount, const char *group)
{
    char folder[PATH_MAX];
    size_t top = strlen(root) + strlen(mount);
    snprintf(folder, sizeof folder, "%s%s%s", root, mount, group);
    int64_t quota = INT32_MAX;
    for (char *end = folder + strlen(folder); end && end >= folder + top;
         end = strrchr(folder, '/')) {
        *end = '\0';
        quota = sley_min(quota, quota_in(folder));
    }
    return quota;
}

int32_t sley_cpu_quota(const char *root)
{
    char line[PATH_MAX / 2];
    snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
    FILE *groups = fopen(line, "re");
    if (!groups)
        return INT32_MAX;
    int64_t quota = INT32_MAX;
    while (fgets(line, sizeof line, groups)) { /* "id:controllers:path" */
        line[strcspn(line, "\n")] = '\0';
        char *controllers = strchr(line, ':');
        char *group = controllers ? strchr(++controllers, ':') : NULL;
        if (!group)
            continue;
        *group++ = '\0';
        if (!*controllers)
            quota = sley_min(quota, quota_above(root, "/sys/fs/cgroup", group));
        for (char *name; (name = strsep(&controllers, ","));) {
            if (strcmp(name, "cpu") == 0)
                quota = sley_min(quota, quota_above(root, "/sys/fs/cgroup/cpu", group));
        }
    }
    fclose(groups);
    return (int32_t)quota;
}

void sley_cpus_read(struct sley_cpus *cpus)
{
    if (sched_getaffinity(0, sizeof cpus->mask, &cpus->mask) != 0) {
        CPU_ZERO(&cpus->mask);
        int64_t online = sley_max(sysconf(_SC_NPROCESSORS_ONLN), 1);
        for (int cpu = 0; cpu < sley_min(online, CPU_SETSIZE); cpu++)
            CPU_SET(cpu, &cpus->mask);
    }
    cpus->quota = sley_cpu_quota("");
}

int sley_usable_cpus(void)
{
    struct sley_cpus cpus;
    sley_cpus_read(&cpus);
    return (int)sley_min(CPU_COUNT(&cpus.mask), cpus.quota);
}
