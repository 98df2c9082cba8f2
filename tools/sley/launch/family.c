#include "launch/family.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* Bounds the walk up a chain of parents, which may change while it is read. */
#define MAX_GENERATIONS 256

struct process {
    pid_t parent, group;
    bool zombie;
};

static _Noreturn void keep(pid_t launcher)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    setpgid(0, 0);
    prctl(PR_SET_NAME, "sley-keeper");
    /* This signal also wakes a keeper that was stopped along with its group. */
    prctl(PR_SET_PDEATHSIG, SIGCONT);
    while (getppid() == launcher)
        sigwaitinfo(&all, NULL);
    kill(-getpid(), SIGKILL);
    _exit(EXIT_FAILURE);
}

sley_status family_found(struct family *family)
{
    siginfo_t child;
    bool childless = waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) != 0;
    pid_t launcher = getpid();
    pid_t keeper = fork();
    if (keeper < 0)
        return sley_fail(SLEY_ESYSTEM, "cannot start a process: %s", strerror(errno));
    if (keeper == 0)
        keep(launcher);
    setpgid(keeper, keeper);
    /* Orphans then become the launcher's children, and stay its descendants. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    *family = (struct family){launcher, keeper, childless};
    return SLEY_OK;
}

/* A process outside the foreground group is stopped when it reads its controlling terminal, but
 * may use any other freely. setsid() would do this too, but would also put each rank in a
 * scheduling group of its own, out of reach of `nice`. */
static void give_up_terminal(void)
{
    int terminal = open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (terminal < 0)
        return;
    ioctl(terminal, TIOCNOTTY);
    close(terminal);
}

pid_t family_fork(const struct family *family)
{
    pid_t pid = fork();
    /* Both sides join the group, so that it holds whichever runs first. */
    if (pid >= 0)
        setpgid(pid, family->keeper);
    if (pid != 0)
        return pid;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != family->launcher)
        _exit(EXIT_FAILURE);
    give_up_terminal();
    return 0;
}

static bool read_process(pid_t pid, struct process *process)
{
    char text[256];
    snprintf(text, sizeof text, "/proc/%d/stat", (int)pid);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t length = read(fd, text, sizeof text - 1);
    close(fd);
    text[length > 0 ? length : 0] = '\0';
    char *rest = strrchr(text, ')'); /* "pid (name) state parent group ..." */
    if (!rest || strlen(rest) < 4)
        return false;
    process->zombie = rest[2] == 'Z';
    process->parent = (pid_t)strtol(rest + 3, &rest, 10);
    process->group = (pid_t)strtol(rest, NULL, 10);
    return true;
}

static bool descends_from(struct process process, pid_t ancestor)
{
    for (int i = 0; i < MAX_GENERATIONS && process.parent != ancestor; i++) {
        if (process.parent <= 1 || !read_process(process.parent, &process))
            return false;
    }
    return process.parent == ancestor;
}

/* /proc may be missing, or show the numbers of another PID namespace. */
static DIR *open_process_list(pid_t self)
{
    char link[32] = "";
    bool ours = readlink("/proc/self", link, sizeof link - 1) > 0 && strtol(link, NULL, 10) == self;
    return ours ? opendir("/proc") : NULL;
}

/* Count the living members, and send `signal`, unless it is 0, to those outside the group. */
static int visit_members(const struct family *family, int signal, enum reach reach)
{
    DIR *list = open_process_list(family->launcher);
    if (!list)
        return 0;
    int members = 0;
    for (const struct dirent *entry; (entry = readdir(list));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        struct process process;
        if (pid <= 0 || pid == family->keeper || !read_process(pid, &process))
            continue;
        bool in_group = family->keeper && process.group == family->keeper;
        if (!in_group && !(family->owns_descendants && descends_from(process, family->launcher)))
            continue;
        members += !process.zombie;
        if (!in_group && signal && (reach == REACH_ALL || process.parent == family->launcher))
            kill(pid, signal);
    }
    closedir(list);
    return members;
}

void family_signal(const struct family *family, int signal, enum reach reach)
{
    if (family->keeper)
        kill(-family->keeper, signal);
    visit_members(family, signal, reach);
}

bool family_remains(const struct family *family)
{
    return visit_members(family, 0, REACH_ALL) > 0;
}

void family_dissolve(struct family *family)
{
    prctl(PR_SET_CHILD_SUBREAPER, 0);
    if (!family->keeper)
        return;
    kill(family->keeper, SIGKILL);
    waitpid(family->keeper, NULL, 0);
    family->keeper = 0;
}
