/* One line on what is wrong with a communicator, and whose fault it is. */
#ifndef SLEY_TOOL_FLIGHT_VERDICT_H
#define SLEY_TOOL_FLIGHT_VERDICT_H

#include "flight/record.h"

struct verdict {
    bool blamed[SLEY_MAX_RANKS];
    char text[2048];
};

void verdict_find(struct verdict *verdict, const struct record *record);

/* Append "rank 2" or "ranks 0, 2, 5-9". */
void append_ranks(char *text, size_t size, const bool *ranks, int count);

#endif
