/* Which part of its affinity mask is a rank's own. */
#ifndef SLEY_COMM_BIND_H
#define SLEY_COMM_BIND_H

#include "comm/comm.h"

struct sley_place sley_comm_place(const sley_comm *comm);

#endif
