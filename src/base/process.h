/* Asking the system whether another process has ended. */
#ifndef SLEY_BASE_PROCESS_H
#define SLEY_BASE_PROCESS_H

#include <stdbool.h>
#include <stdint.h>

struct sley_process {
    uint64_t pid_space; /* the namespace in which `pid` names it, or 0 if that is unknown */
    int32_t pid;
};

/* Whether the kernel will mark the robust mutexes that this process holds when it ends. */
bool sley_process_has_robust_mutexes(void);

struct sley_process sley_process_self(void);

/* Never true of a living process. It stays false of one in another namespace, and of one whose pid
 * has been given out again. */
bool sley_process_has_ended(struct sley_process process);

#endif
