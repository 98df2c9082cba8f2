/* The objects behind aclOpExecutor: an operation, checked and waiting for its stream. */
#ifndef CANN_EXECUTOR_H
#define CANN_EXECUTOR_H

#include "comm.h"

/* The first member of each operator's executor, which is made by cann_new(CANN_EXECUTOR, ...). */
struct cann_executor {
    struct cann_object object;
    const char *operator_name;
    HcclComm comm; /* not held: it may be destroyed between the phases */
    struct cann_operation operation;
};

/* The end of every first phase. */
aclnnStatus cann_executor_publish(struct cann_executor *made, uint64_t *workspace_size,
                                  aclOpExecutor **executor);

/* The whole of every second phase. */
aclnnStatus cann_executor_run(const char *operator_name, void *workspace, uint64_t workspace_size,
                              aclOpExecutor *executor, aclrtStream stream);

#endif
