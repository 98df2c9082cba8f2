#include "support/hosts.h"

#include "support/ranks.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

bool hosts_are_real(void)
{
    return getenv("TEST_HOSTS") != NULL;
}

bool spans_hosts(void)
{
    return hosts_are_real() || getenv("SLEY_HOSTS");
}

int host_of(int rank)
{
    const char *layout = getenv(hosts_are_real() ? "TEST_HOSTS" : "SLEY_HOSTS");
    const char *at = layout ? layout : "0";
    for (int r = 0; layout && r < rank; r++)
        at = strchr(at, ',') ? strchr(at, ',') + 1 : layout;
    return (int)strtol(at, NULL, 10);
}

void move_to_host_of(int rank)
{
    if (!hosts_are_real())
        return;
    char path[64];
    snprintf(path, sizeof path, "/run/netns/host%d", host_of(rank));
    int host = open(path, O_RDONLY | O_CLOEXEC);
    CHECK(host >= 0 && setns(host, CLONE_NEWNET) == 0 && close(host) == 0);
    /* UCX lists interfaces in /sys, which shows the network of whoever mounted it. */
    CHECK(unshare(CLONE_NEWNS) == 0);
    CHECK(mount("host", "/sys", "sysfs", 0, NULL) == 0 ||
          errno == EBUSY); /* if it did so already */
}

void plug_host_of(int rank, bool in)
{
    char command[128];
    snprintf(command, sizeof command, "ip -n switch link set port%d %s", host_of(rank),
             in ? "master bridge0" : "nomaster");
    CHECK(system(command) == 0);
}
