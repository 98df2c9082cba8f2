/* Flight records as files. */
#ifndef SLEY_COMM_WATCH_DUMP_H
#define SLEY_COMM_WATCH_DUMP_H

#include "comm/control.h"

/* Leave the record of a communicator that has failed in the usual folder, unless another rank of
 * this host has. Keeps the last error. */
void sley_dump_failure(struct sley_control *control, int rank);

#endif
