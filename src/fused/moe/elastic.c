#include "fused/moe/elastic.h"

#include "comm/comm.h"

#include <sley/recovery.h>

#include <inttypes.h>

enum {
    HAS_SHRUNK,
    RANKS_LEFT,
    SHARED_RANKS_LEFT,
    EXPERTS_LEFT,
    MAPS /* from first ranks to present ones, and then back */
};

static sley_status check_entry(const int32_t *table, int index, int actual, const char *meaning)
{
    if (table[index] == actual)
        return SLEY_OK;
    return sley_fail(SLEY_EINVAL,
                     "elastic_info[%d], %s, is %" PRId32 ", but in this communicator it is %d",
                     index, meaning, table[index], actual);
}

static sley_status check_members(const int32_t *table, const sley_comm *comm, int first_size)
{
    sley_status st = check_entry(table, RANKS_LEFT, comm->size, "the number of ranks left");
    for (int r = 0; st == SLEY_OK && r < first_size; r++)
        st = check_entry(table, MAPS + r, sley_comm_rank_from_first(comm, r),
                         "the new number of an original rank");
    for (int r = 0; st == SLEY_OK && r < first_size; r++)
        st = check_entry(table, MAPS + first_size + r, sley_comm_first_rank_of(comm, r),
                         "the original number of a new rank");
    return st;
}

sley_status sley_moe_apply_elastic_info(sley_moe_desc *desc, const sley_comm *comm)
{
    const int32_t *table = desc->elastic_info;
    if (!table)
        return SLEY_OK;
    int first_size = sley_comm_first_size(comm);
    if (desc->elastic_info_count != MAPS + 2 * first_size)
        return sley_fail(SLEY_EINVAL,
                         "elastic_info_count is %" PRId64 "; for %d original ranks it must be %d",
                         desc->elastic_info_count, first_size, MAPS + 2 * first_size);
    if (table[HAS_SHRUNK] == 0)
        return SLEY_OK;
    if (table[HAS_SHRUNK] != 1)
        return sley_fail(SLEY_EINVAL, "elastic_info[0] is %" PRId32 "; it must be 0 or 1",
                         table[HAS_SHRUNK]);
    if (table[SHARED_RANKS_LEFT] < 0 || table[EXPERTS_LEFT] < 0)
        return sley_fail(SLEY_EINVAL,
                         "elastic_info leaves %" PRId32 " shared-expert ranks and %" PRId32
                         " experts; neither can be negative",
                         table[SHARED_RANKS_LEFT], table[EXPERTS_LEFT]);
    if (!desc->placement)
        desc->shared_ranks = table[SHARED_RANKS_LEFT];
    if (table[EXPERTS_LEFT] > 0)
        desc->experts = table[EXPERTS_LEFT];
    return check_members(table, comm, first_size);
}
