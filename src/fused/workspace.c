#include "fused/workspace.h"

#include "base/memory.h"
#include "fused/schedule.h"

#include <stdlib.h>

static void workspace_destroy(struct sley_part *part)
{
    struct sley_workspace *workspace = (struct sley_workspace *)part;
    sley_pages_free(workspace->memory, workspace->threads * workspace->thread_bytes);
    free(workspace);
}

static sley_status workspace_create(struct sley_part **part, sley_comm *comm)
{
    struct sley_workspace *workspace = sley_alloc(sizeof *workspace, "a workspace");
    if (!workspace)
        return SLEY_ENOMEM;
    workspace->part.destroy = workspace_destroy;
    workspace->threads = sley_comm_threads(comm);
    workspace->kernel_bytes =
        sley_round_up((int64_t)sley_gemm_scratch_bytes(comm->family), SLEY_SEGMENT_UNIT);
    workspace->thread_bytes = workspace->kernel_bytes + SLEY_TILE_FLOATS * sizeof(float);
    workspace->memory =
        sley_pages_alloc(workspace->threads * workspace->thread_bytes, "the matmul's scratch");
    if (!workspace->memory) {
        free(workspace);
        return SLEY_ENOMEM;
    }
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
