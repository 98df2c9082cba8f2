/* Printing flight records for people. */
#ifndef SLEY_TOOL_FLIGHT_SHOW_H
#define SLEY_TOOL_FLIGHT_SHOW_H

#include "flight/record.h"

/* For each communicator: a line for each rank, and the verdict. Past 32 ranks, unless `all`, only
 * those that stand out are shown. With `history`, each rank's latest operations follow it. */
void records_show(const struct records *records, bool all, bool history);

#endif
