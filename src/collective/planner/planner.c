#include "collective/planner/planner.h"

#include "base/fpmode.h"
#include "base/options.h"
#include "collective/planner/decide.h"

#include <string.h>

#define MEMO_BITS 6

struct memo {
    size_t count;
    sley_dtype dtype; /* none in an empty entry */
    sley_op op;
    sley_choice choice;
};

struct planner {
    struct sley_part part;
    struct sley_judge judge;
    bool is_forced;
    sley_choice forced;
    struct memo memos[1 << MEMO_BITS];
};

static void planner_destroy(struct sley_part *part)
{
    sley_judge_close(&((struct planner *)part)->judge);
}

static struct sley_model model_of(const sley_comm *comm)
{
    struct sley_model model = {.ranks = comm->size,
                               .threads = 1,
                               .cpus = comm->size,
                               .staging_bytes = comm->control->buffers[SLEY_BUFFER_STAGING]};
    if (comm->hosts->count > 1) {
        struct sley_subtrees subtrees;
        sley_subtrees_find(&subtrees, comm->hosts);
        model.network = sley_network_of(comm->hosts, &subtrees, &comm->control->tuning.profile);
        model.offer = comm->transport->offer;
        return model;
    }
    cpu_set_t cpus = sley_comm_all_cpus(comm);
    model.threads = comm->control->most_threads;
    model.cpus = (int)sley_min(CPU_COUNT(&cpus), sley_comm_member(comm, 0)->cpus.quota);
    model.crowded = comm->control->crowded;
    return model;
}

static sley_status planner_create(struct sley_part **part, sley_comm *comm)
{
    struct sley_judge judge = {0};
    sley_status st = sley_judge_open(&judge, &comm->control->tuning);
    if (st != SLEY_OK)
        return st;
    struct planner *planner =
        sley_part_alloc(comm, SLEY_PART_PLANNER, sizeof *planner, "the planner");
    if (!planner) {
        sley_judge_close(&judge);
        return SLEY_ENOMEM;
    }
    planner->judge = judge;
    planner->judge.model = model_of(comm);
    planner->part.destroy = planner_destroy;
    *part = &planner->part;
    return SLEY_OK;
}

static sley_status planner_get(sley_comm *comm, struct planner **planner)
{
    struct sley_part *part = NULL;
    sley_status st = sley_comm_part(comm, &part, SLEY_PART_PLANNER, planner_create);
    *planner = (struct planner *)part;
    return st;
}

/* Out of line, so that a remembered choice costs a few comparisons. */
static __attribute__((noinline)) sley_status plan_afresh(sley_comm *comm, struct planner *planner,
                                                         struct memo *memo, struct memo call)
{
    struct sley_model *model = &planner->judge.model;
    sley_query query = {sizeof query, model->ranks, model->threads,    (int64_t)call.count,
                        call.dtype,   call.op,      comm->hosts->count};
    sley_model_fit(model,
                   sley_model_needs_caches(&query) ? sley_caches_agree(comm) : SLEY_USUAL_CACHES,
                   &comm->control->tuning.profile);
    struct sley_decision decision;
    sley_status st = sley_decide(&planner->judge, &decision, &query,
                                 planner->is_forced ? &planner->forced : NULL);
    if (st == SLEY_OK)
        *memo = (struct memo){call.count, call.dtype, call.op, decision.choice};
    return st;
}

sley_status sley_plan(sley_comm *comm, const sley_choice **choice, size_t count, sley_dtype dtype,
                      sley_op op)
{
    struct planner *planner = NULL;
    sley_status st = planner_get(comm, &planner);
    if (st != SLEY_OK)
        return st;
    struct memo *memo = &planner->memos[sley_mix(dtype << 8 ^ op, count << 16) >> (64 - MEMO_BITS)];
    *choice = &memo->choice;
    if (memo->count == count && memo->dtype == dtype && memo->op == op)
        return SLEY_OK;
    return plan_afresh(comm, planner, memo,
                       (struct memo){.count = count, .dtype = dtype, .op = op});
}

sley_algorithm sley_plan_imposed(const sley_comm *comm)
{
    const struct planner *planner = (struct planner *)atomic_load(&comm->parts[SLEY_PART_PLANNER]);
    bool forced = planner && planner->is_forced;
    return (sley_algorithm)(forced ? planner->forced : comm->control->tuning.forced).algorithm;
}

sley_status sley_comm_force(sley_comm *comm, const sley_choice *choice)
{
    sley_choice forced;
    struct planner *planner = NULL;
    sley_status st = sley_comm_check(comm);
    if (st == SLEY_OK)
        st = sley_options_read(&forced, sizeof forced, choice, "sley_choice");
    if (st == SLEY_OK)
        st = sley_choice_check(&forced);
    if (st == SLEY_OK)
        st = planner_get(comm, &planner);
    if (st != SLEY_OK)
        return st;
    sley_order_drain(comm);
    planner->is_forced = choice;
    planner->forced = forced;
    memset(planner->memos, 0, sizeof planner->memos);
    return SLEY_OK;
}

sley_status sley_comm_get_choice(sley_comm *comm, sley_choice *choice, size_t count,
                                 sley_dtype dtype, sley_op op)
{
    sley_status st = sley_comm_check(comm);
    if (st == SLEY_OK)
        st = sley_query_check(&(sley_query){.count = (int64_t)count, .dtype = dtype, .op = op});
    if (st != SLEY_OK)
        return st;
    sley_order_drain(comm);
    const sley_choice *planned = NULL;
    sley_fpmode mode = sley_fpmode_enter();
    st = sley_plan(comm, &planned, count, dtype, op);
    sley_fpmode_leave(mode);
    return st == SLEY_OK ? sley_choice_write(choice, planned) : st;
}
