/* A control block as JSON: the flight record that people and `sley explain` read. */
#ifndef SLEY_COMM_WATCH_REPORT_H
#define SLEY_COMM_WATCH_REPORT_H

#include "comm/control.h"

#include <stdio.h>

/* It only reads the block, which may be another process's, and may be changing. `now` is by the
 * clock of the block's ranks. */
void sley_report_write(FILE *out, const struct sley_control *control, int size, int64_t now);

#endif
