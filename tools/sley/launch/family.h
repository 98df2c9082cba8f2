/* Every process of a job: the ranks, and whatever they start.
 *
 * They form a process group apart from the launcher's, so a signal sent to the launcher's group,
 * as Ctrl-C is, reaches them only when it is forwarded. A keeper process leads the group, and
 * kills it if the launcher dies. */
#ifndef SLEY_TOOL_LAUNCH_FAMILY_H
#define SLEY_TOOL_LAUNCH_FAMILY_H

#include <sley/core.h>

#include <sys/types.h>

struct family {
    pid_t launcher;
    pid_t keeper; /* also the group's id; 0 once reaped, when the id may become another's */
    /* False if the launcher came with children, as after `exec` in a shell. Those are not the
     * job's, so only the group can then be trusted. */
    bool owns_descendants;
};

sley_status family_found(struct family *family);

/* Like fork(), but the child belongs to the family, and dies with the launcher. */
pid_t family_fork(const struct family *family);

enum reach {
    /* The group, and the launcher's children outside it. Any other member has a parent that set it
     * apart, as a nested launcher does, and that will pass the signal on if it should. */
    REACH_GROUP,
    REACH_ALL
};

/* Send `signal` once to each member within `reach`. */
void family_signal(const struct family *family, int signal, enum reach reach);

/* Whether any member but the keeper is alive. */
bool family_remains(const struct family *family);

/* End the keeper and leave the other members alone. */
void family_dissolve(struct family *family);

#endif
