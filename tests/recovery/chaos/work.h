/* The operations that the chaos test interrupts. */
#ifndef CHAOS_WORK_H
#define CHAOS_WORK_H

#include <sley/sley.h>

int work_kinds(void);
const char *work_name(uint64_t seed);

/* Whether, after a timeout, it may blame ranks that only wait for the one at fault. */
bool work_blames_widely(uint64_t seed);

/* Run the operation that `seed` picks. A call that succeeds with wrong bits ends the process. */
sley_status work_run(sley_comm *comm, uint64_t seed);

#endif
