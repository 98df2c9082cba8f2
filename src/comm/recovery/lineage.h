/* What the ranks of a shrunk communicator were at first. */
#ifndef SLEY_COMM_RECOVERY_LINEAGE_H
#define SLEY_COMM_RECOVERY_LINEAGE_H

#include <sley/comm.h>

/* `members` has the parent's rank for each of the child's. */
sley_status sley_lineage_extend(sley_comm *child, const sley_comm *parent, const int *members);

#endif
