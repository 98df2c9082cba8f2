/* Measuring the figures of the planner's model. */
#ifndef SLEY_TOOL_TUNE_FIGURES_H
#define SLEY_TOOL_TUNE_FIGURES_H

#include <sley/sley.h>

/* Zero where this machine cannot show one. */
struct figures {
    double latency_ns, switch_ns;
    double copy_mb_s, peer_mb_s, memory_mb_s;
};

/* `figures` is memory that forked processes share. Returns an exit status, as a launch does. */
int figures_measure(struct figures *figures);

#endif
