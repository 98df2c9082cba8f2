#include "fused/moe/placement.h"

#include "base/memory.h"
#include "base/options.h"
#include "fused/moe/elastic.h"
#include "fused/moe/operands.h"

#include <inttypes.h>
#include <stdlib.h>

static sley_status check_counts(const sley_moe_desc *desc, int ranks)
{
    if (desc->experts < 1 || desc->shared_experts < 0 ||
        desc->shared_experts > SLEY_MAX_EXPERTS - desc->experts)
        return sley_fail(SLEY_EINVAL,
                         "experts is %" PRId64 " and shared_experts %" PRId64 "; there must be at "
                         "least 1 of the first, and at most %d in all",
                         desc->experts, desc->shared_experts, SLEY_MAX_EXPERTS);
    if (desc->tensor_ranks < 1 || ranks % desc->tensor_ranks != 0)
        return sley_fail(SLEY_EINVAL, "tensor_ranks is %" PRId64 "; it must divide the %d ranks",
                         desc->tensor_ranks, ranks);
    return SLEY_OK;
}

static sley_status check_shared_ranks(const sley_moe_desc *desc, int ranks)
{
    if (desc->shared_ranks == 0)
        return SLEY_OK;
    if (desc->placement)
        return sley_fail(SLEY_EINVAL, "give placement or shared_ranks; both are set");
    if (desc->shared_experts == 0)
        return sley_fail(SLEY_EINVAL, "shared_ranks is %" PRId64 ", but shared_experts is 0",
                         desc->shared_ranks);
    if (desc->shared_ranks % desc->tensor_ranks != 0 || desc->shared_ranks >= ranks ||
        desc->shared_ranks < desc->shared_experts * desc->tensor_ranks)
        return sley_fail(SLEY_EINVAL,
                         "shared_ranks is %" PRId64 "; it must be a multiple of %" PRId64
                         ", at least %" PRId64 " for the shared experts, and below the %d ranks",
                         desc->shared_ranks, desc->tensor_ranks,
                         desc->shared_experts * desc->tensor_ranks, ranks);
    return SLEY_OK;
}

static sley_status check_table(const sley_comm *comm, const sley_moe_desc *desc)
{
    const sley_tensor *table = desc->placement;
    sley_tensor copy;
    const struct sley_operand_rule rule = {"placement", table, &copy, 2, .types = SLEY_INDEX_TYPES};
    sley_status st = sley_operands_read(comm, &rule, 1);
    if (st != SLEY_OK || !table)
        return st;
    if (table->shape[1] > SLEY_MAX_EXPERTS)
        return sley_fail(SLEY_EINVAL, "placement has %" PRId64 " slots a holder; the most is %d",
                         table->shape[1], SLEY_MAX_EXPERTS);
    return sley_operand_check_length(table, "placement", 0, comm->size / desc->tensor_ranks,
                                     "the ranks over tensor_ranks");
}

static sley_status read_desc(sley_moe_desc *desc, const sley_comm *comm, const sley_moe_desc *given)
{
    sley_status st = sley_options_read(desc, sizeof *desc, given, "sley_moe_desc");
    if (st == SLEY_OK)
        st = sley_moe_apply_elastic_info(desc, comm);
    if (st != SLEY_OK)
        return st;
    if (desc->tensor_ranks == 0)
        desc->tensor_ranks = 1;
    st = check_counts(desc, comm->size);
    if (st == SLEY_OK)
        st = check_shared_ranks(desc, comm->size);
    return st == SLEY_OK ? check_table(comm, desc) : st;
}

static void deal_out(sley_moe *moe, int shared_holders)
{
    int takers = moe->holders - shared_holders;
    int next = 0;
    int expert = 0;
    for (int holder = 0; holder < moe->holders; holder++) {
        if (holder < shared_holders) {
            moe->experts_in[next++] = moe->experts + holder * moe->shared_experts / shared_holders;
        } else {
            int block = moe->experts / takers + (holder - shared_holders < moe->experts % takers);
            for (int i = 0; i < block; i++)
                moe->experts_in[next++] = expert++;
        }
        for (int i = 0; shared_holders == 0 && i < moe->shared_experts; i++)
            moe->experts_in[next++] = moe->experts + i;
        moe->first_slot[holder + 1] = next;
    }
}

static sley_status copy_table(sley_moe *moe, const sley_tensor *table)
{
    int all = moe->experts + moe->shared_experts;
    int next = 0;
    for (int holder = 0; holder < moe->holders; holder++) {
        for (int slot = 0; slot < table->shape[1]; slot++) {
            int64_t expert = sley_index_load(table, holder, slot);
            if (expert < SLEY_NO_EXPERT || expert >= all)
                return sley_fail(SLEY_EINVAL,
                                 "placement[%d][%d] is %" PRId64 "; the experts are 0 to %d",
                                 holder, slot, expert, all - 1);
            moe->experts_in[next++] = (int32_t)expert;
        }
        moe->first_slot[holder + 1] = next;
    }
    return SLEY_OK;
}

struct tally {
    int32_t copies, passed;
    int32_t last_holder; /* 1 + the latest that has a copy */
};

static sley_status count_copies(const sley_moe *moe, struct tally *tallies)
{
    for (int holder = 0; holder < moe->holders; holder++) {
        for (int i = moe->first_slot[holder]; i < moe->first_slot[holder + 1]; i++) {
            if (moe->experts_in[i] == SLEY_NO_EXPERT)
                continue;
            struct tally *tally = &tallies[moe->experts_in[i]];
            if (tally->last_holder == holder + 1)
                return sley_fail(SLEY_EINVAL, "placement[%d] has expert %d twice", holder,
                                 moe->experts_in[i]);
            tally->last_holder = holder + 1;
            tally->copies++;
        }
    }
    for (int expert = moe->experts; expert < moe->experts + moe->shared_experts; expert++) {
        if (tallies[expert].copies == 0)
            return sley_fail(SLEY_EINVAL, "placement lacks shared expert %d", expert);
    }
    return SLEY_OK;
}

static void choose_copies(sley_moe *moe, struct tally *tallies)
{
    int own = moe->comm->rank / moe->tensor_ranks;
    for (int expert = 0; expert < moe->experts + moe->shared_experts; expert++)
        moe->homes[expert].holder = -1;
    for (int holder = 0; holder < moe->holders; holder++) {
        for (int i = moe->first_slot[holder]; i < moe->first_slot[holder + 1]; i++) {
            int expert = moe->experts_in[i];
            if (expert == SLEY_NO_EXPERT)
                continue;
            bool in_turn = tallies[expert].passed++ == own % tallies[expert].copies;
            if (holder == own || (in_turn && moe->homes[expert].holder != own))
                moe->homes[expert] = (struct sley_moe_home){holder, i - moe->first_slot[holder]};
        }
    }
}

static sley_status find_homes(sley_moe *moe)
{
    struct tally *tallies =
        sley_alloc((moe->experts + moe->shared_experts) * sizeof *tallies, "a placement");
    if (!tallies)
        return SLEY_ENOMEM;
    sley_status st = count_copies(moe, tallies);
    if (st == SLEY_OK)
        choose_copies(moe, tallies);
    free(tallies);
    return st;
}

static uint64_t hash_of(const sley_moe *moe)
{
    uint64_t hash = sley_mix(sley_mix(moe->experts, moe->shared_experts), moe->tensor_ranks);
    for (int holder = 1; holder <= moe->holders; holder++)
        hash = sley_mix(hash, moe->first_slot[holder]);
    for (int i = 0; i < moe->first_slot[moe->holders]; i++)
        hash = sley_mix(hash, moe->experts_in[i]);
    return hash;
}

/* The tables follow the struct. */
static sley_moe *allocate(sley_comm *comm, const sley_moe_desc *desc)
{
    int64_t holders = comm->size / desc->tensor_ranks;
    int64_t all = desc->experts + desc->shared_experts;
    int64_t slots = desc->placement ? holders * desc->placement->shape[1]
                                    : desc->experts + holders * sley_max(desc->shared_experts, 1);
    sley_moe *moe =
        sley_alloc(sizeof *moe + all * sizeof *moe->homes + (holders + 1 + slots) * sizeof(int32_t),
                   "a placement");
    if (!moe)
        return NULL;
    atomic_init(&moe->users, 1);
    moe->comm = comm;
    moe->comm_serial = comm->serial;
    moe->experts = (int)desc->experts;
    moe->shared_experts = (int)desc->shared_experts;
    moe->tensor_ranks = (int)desc->tensor_ranks;
    moe->holders = (int)holders;
    moe->homes = (struct sley_moe_home *)(moe + 1);
    moe->first_slot = (int32_t *)(moe->homes + all);
    moe->experts_in = moe->first_slot + holders + 1;
    return moe;
}

static sley_status fill_in(sley_moe *moe, const sley_moe_desc *desc)
{
    sley_status st = SLEY_OK;
    if (desc->placement)
        st = copy_table(moe, desc->placement);
    else
        deal_out(moe, (int)(desc->shared_ranks / desc->tensor_ranks));
    if (st == SLEY_OK)
        st = find_homes(moe);
    if (st != SLEY_OK)
        return st;
    moe->hash = hash_of(moe);
    st = sley_rounds_get(moe->comm, &moe->rounds);
    return st == SLEY_OK ? sley_comm_team(moe->comm, &moe->team) : st;
}

sley_status sley_moe_create(sley_moe **out, sley_comm *comm, const sley_moe_desc *given)
{
    if (!out || !given)
        return sley_fail_null(out ? "desc" : "moe");
    sley_moe_desc desc;
    sley_status st = sley_comm_check(comm);
    if (st == SLEY_OK)
        st = read_desc(&desc, comm, given);
    if (st != SLEY_OK)
        return st;
    sley_moe *moe = allocate(comm, &desc);
    if (!moe)
        return SLEY_ENOMEM;
    st = fill_in(moe, &desc);
    if (st == SLEY_OK)
        *out = moe;
    else
        free(moe);
    return st;
}

void sley_moe_destroy(sley_moe *moe)
{
    if (moe && atomic_fetch_sub(&moe->users, 1) == 1)
        free(moe);
}

int sley_moe_local_experts(const sley_moe *moe, int *experts, int capacity, int rank)
{
    if (!moe || rank < 0 || rank >= moe->holders * moe->tensor_ranks || (capacity > 0 && !experts))
        return -1;
    int slots = sley_moe_slots(moe, rank);
    for (int slot = 0; slot < sley_min(slots, capacity); slot++)
        experts[slot] = moe->experts_in[moe->first_slot[rank / moe->tensor_ranks] + slot];
    return slots;
}
