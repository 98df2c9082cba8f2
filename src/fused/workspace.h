/* The scratch memory of a rank's threads, which all its plans share. */
#ifndef SLEY_FUSED_WORKSPACE_H
#define SLEY_FUSED_WORKSPACE_H

#include "comm/comm.h"

struct sley_workspace {
    struct sley_part part;
    int threads;
    char *memory;
    size_t kernel_bytes, thread_bytes;
    _Atomic(struct sley_hold *) hold; /* the largest so far, or null */
};

sley_status sley_workspace_get(sley_comm *comm, struct sley_workspace **workspace);

/* Memory in which gathered rows wait to be multiplied. It lasts as long as the workspace. */
sley_status sley_workspace_hold(sley_comm *comm, struct sley_workspace *workspace, char **memory,
                                size_t bytes);

/* The thread's scratch for the kernels. */
static inline void *sley_workspace_scratch(const struct sley_workspace *workspace, int thread)
{
    return workspace->memory + thread * workspace->thread_bytes;
}

/* Room for two tiles that go to no peer: a gate's, and its up projection's. */
static inline float *sley_workspace_tile(const struct sley_workspace *workspace, int thread)
{
    return (float *)((char *)sley_workspace_scratch(workspace, thread) + workspace->kernel_bytes);
}

#endif
