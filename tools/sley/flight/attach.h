/* Reading the flight records of running processes, through /proc. */
#ifndef SLEY_TOOL_FLIGHT_ATTACH_H
#define SLEY_TOOL_FLIGHT_ATTACH_H

#include "flight/record.h"

/* Add the communicators of the `count` processes and their descendants, or with none, of all the
 * processes that this user may look into. */
sley_status records_attach(struct records *records, const int *pids, int count);

#endif
