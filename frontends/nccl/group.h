/* NCCL's groups: Sley's own for communication, and a batch for the tasks. */
#ifndef NCCL_GROUP_H
#define NCCL_GROUP_H

#include "task.h"

/* Run a task, as nccl_batch_add() takes it, now or at the end of this thread's group. */
sley_status nccl_group_submit(const struct nccl_task *task, const int *excluded);

/* nccl_result(), for a call whose failure is also that of the group it is in. */
ncclResult_t nccl_group_result(sley_status status);

#endif
