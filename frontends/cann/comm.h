/* The objects behind HcclComm, and the one way in which work is queued on them. */
#ifndef CANN_COMM_H
#define CANN_COMM_H

#include "handle.h"
#include "memory.h"

/* What a `group` string stands for. */
struct cann_group {
    HcclComm comm;
    int size;
};

sley_status cann_group_find(struct cann_group *group, const char *name);

struct cann_operation {
    /* Queues it. The communicator is this thread's alone meanwhile. */
    sley_status (*queue)(sley_comm *comm, const void *arg, sley_stream *stream);
    const void *arg;
    const struct cann_range *ranges; /* the memory that it uses */
    int range_count;
    bool is_distribute_barrier;
};

sley_status cann_comm_submit(HcclComm comm, const struct cann_operation *operation,
                             sley_stream *stream);

#endif
