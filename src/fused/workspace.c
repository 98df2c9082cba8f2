#include "fused/workspace.h"

#include "fused/schedule.h"

static sley_status workspace_create(struct sley_part **part, sley_comm *comm)
{
    struct sley_workspace *workspace =
        sley_part_alloc(comm, SLEY_PART_WORKSPACE, sizeof *workspace, "a workspace");
    if (!workspace)
        return SLEY_ENOMEM;
    workspace->threads = sley_comm_threads(comm);
    workspace->kernel_bytes =
        sley_round_up((int64_t)sley_gemm_scratch_bytes(comm->family), SLEY_SEGMENT_UNIT);
    workspace->thread_bytes = workspace->kernel_bytes + SLEY_TILE_FLOATS * sizeof(float);
    workspace->memory =
        sley_part_alloc(comm, SLEY_PART_WORKSPACE, workspace->threads * workspace->thread_bytes,
                        "the matmul's scratch");
    if (!workspace->memory)
        return SLEY_ENOMEM;
    *part = &workspace->part;
    return SLEY_OK;
}

sley_status sley_workspace_get(sley_comm *comm, struct sley_workspace **workspace)
{
    struct sley_part *part = NULL;
    sley_status st = sley_comm_part(comm, &part, SLEY_PART_WORKSPACE, workspace_create);
    if (st == SLEY_OK)
        *workspace = (struct sley_workspace *)part;
    return st;
}
