/* What a worker that runs on Sley gives its tasks. */
#ifndef BENCH_SLEY_MAIN_H
#define BENCH_SLEY_MAIN_H

#include "worker.h"

#include <sley/sley.h>

extern sley_comm *world;

static inline void must(sley_status status)
{
    if (status != SLEY_OK)
        worker_fail("%s", sley_last_error());
}

#endif
