/* One line on what is wrong with a communicator, and whose fault it is. */
#ifndef SLEY_TOOL_FLIGHT_VERDICT_H
#define SLEY_TOOL_FLIGHT_VERDICT_H

#include "flight/record.h"

struct verdict {
    bool blamed[SLEY_MAX_RANKS];
    char text[2048];
};

void verdict_find(struct verdict *verdict, const struct record *record);

#endif
