#include "base/process.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Newer than some C libraries. The number is the same on every 64-bit architecture in use. */
#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif

/* glibc makes such a mutex without a word, even if the kernel has refused its list of them. Others
 * hand over the list only on first use. */
bool sley_process_has_robust_mutexes(void)
{
    void *list = NULL;
    size_t bytes = 0;
    if (syscall(SYS_get_robust_list, 0, &list, &bytes) != 0)
        return false;
#ifdef __GLIBC__
    return list != NULL;
#else
    return true;
#endif
}

struct sley_process sley_process_self(void)
{
    struct stat space;
    return (struct sley_process){stat("/proc/self/ns/pid", &space) == 0 ? space.st_ino : 0,
                                 getpid()};
}

/* kill() alone would take a process for alive until its parent has waited for it. */
static bool pid_has_ended(int pid)
{
    struct pollfd end = {.fd = (int)syscall(SYS_pidfd_open, pid, 0), .events = POLLIN};
    if (end.fd < 0)
        return kill(pid, 0) != 0 && errno == ESRCH;
    bool ended = poll(&end, 1, 0) > 0 && (end.revents & POLLIN);
    close(end.fd);
    return ended;
}

bool sley_process_has_ended(struct sley_process process)
{
    return process.pid_space != 0 && pid_has_ended(process.pid) &&
           process.pid_space == sley_process_self().pid_space;
}
