/* A rank's threads, which the matmul and the collectives' channels share. */
#ifndef SLEY_COMM_TEAM_H
#define SLEY_COMM_TEAM_H

#include "comm/comm.h"
#include "stream/team.h"

/* The team of sley_comm_threads() threads, which start on first use. */
sley_status sley_comm_team(sley_comm *comm, struct sley_team **team);

#endif
