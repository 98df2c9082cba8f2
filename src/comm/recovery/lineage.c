#include "comm/recovery/lineage.h"

#include "comm/phase.h"

#include <sley/comm_info.h>
#include <sley/recovery.h>

#define ELASTIC_HEADER 4

struct sley_lineage {
    int first_size;
    uint16_t first_ranks[];
};

sley_status sley_lineage_extend(sley_comm *child, const sley_comm *parent, const int *members)
{
    struct sley_lineage *lineage = sley_pool_alloc(
        &child->pool, sizeof *lineage + child->size * sizeof(uint16_t), "the ranks' first numbers");
    if (!lineage)
        return SLEY_ENOMEM;
    lineage->first_size = sley_comm_first_size(parent);
    for (int r = 0; r < child->size; r++)
        lineage->first_ranks[r] = (uint16_t)sley_comm_first_rank_of(parent, members[r]);
    child->recovery.lineage = lineage;
    return SLEY_OK;
}

int sley_comm_first_size(const sley_comm *comm)
{
    if (!sley_comm_has_started(comm))
        return -1;
    return comm->recovery.lineage ? comm->recovery.lineage->first_size : comm->size;
}

int sley_comm_first_rank_of(const sley_comm *comm, int rank)
{
    if (!sley_comm_has_started(comm) || rank < 0 || rank >= comm->size)
        return -1;
    return comm->recovery.lineage ? comm->recovery.lineage->first_ranks[rank] : rank;
}

static int invert(const sley_comm *comm, int (*old_rank_of)(const sley_comm *, int), int old_rank)
{
    for (int r = 0; old_rank >= 0 && r < sley_comm_size(comm); r++) {
        if (old_rank_of(comm, r) == old_rank)
            return r;
    }
    return -1;
}

int sley_comm_rank_from_first(const sley_comm *comm, int first_rank)
{
    return invert(comm, sley_comm_first_rank_of, first_rank);
}

int sley_comm_rank_from_parent(const sley_comm *comm, int parent_rank)
{
    return invert(comm, sley_comm_parent_rank_of, parent_rank);
}

sley_status sley_comm_elastic_info(const sley_comm *comm, int32_t *table, size_t count)
{
    if (!sley_comm_has_started(comm))
        return sley_comm_status(comm);
    if (!table)
        return sley_fail_null("table");
    int world = sley_comm_first_size(comm);
    if (count != ELASTIC_HEADER + 2 * (size_t)world)
        return sley_fail(SLEY_EINVAL, "count is %zu; for a first size of %d it must be %d", count,
                         world, ELASTIC_HEADER + 2 * world);
    table[0] = comm->size < world;
    table[1] = comm->size;
    table[2] = table[3] = 0;
    int32_t *new_of = table + ELASTIC_HEADER;
    int32_t *first_of = new_of + world;
    for (int r = 0; r < world; r++) {
        new_of[r] = -1;
        first_of[r] = sley_comm_first_rank_of(comm, r);
    }
    for (int r = 0; r < comm->size; r++)
        new_of[first_of[r]] = r;
    return SLEY_OK;
}
