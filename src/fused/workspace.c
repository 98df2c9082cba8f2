#include "fused/workspace.h"

#include "fused/schedule.h"

static sley_status workspace_create(struct sley_part **part, sley_comm *comm)
{
    struct sley_workspace *workspace =
        sley_part_alloc(comm, SLEY_PART_WORKSPACE, sizeof *workspace, "a workspace");
    if (!workspace)
        return SLEY_ENOMEM;
    workspace->threads = sley_comm_threads(comm);
    workspace->kernel_bytes = sley_round_up((int64_t)sley_gemm_scratch_bytes(), SLEY_SEGMENT_UNIT);
    workspace->thread_bytes = workspace->kernel_bytes + 2 * SLEY_TILE_FLOATS * sizeof(float);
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

struct sley_hold {
    size_t bytes;
    _Alignas(SLEY_APART) char memory[];
};

/* Plans and queued runs keep the smaller ones, which at most double the total. */
sley_status sley_workspace_hold(sley_comm *comm, struct sley_workspace *workspace, char **memory,
                                size_t bytes)
{
    struct sley_hold *hold = atomic_load(&workspace->hold);
    if (!hold || hold->bytes < bytes) {
        bytes = sley_max((int64_t)bytes, hold ? 2 * (int64_t)hold->bytes : 0);
        hold = sley_part_alloc(comm, SLEY_PART_WORKSPACE, sizeof *hold + bytes,
                               "an allgather's rows of x");
        if (!hold)
            return SLEY_ENOMEM;
        hold->bytes = bytes;
        atomic_store(&workspace->hold, hold);
    }
    *memory = hold->memory;
    return SLEY_OK;
}
