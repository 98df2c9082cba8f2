/* Real partitions: cables are pulled between the hosts of scripts/hosts, one after another. All
 * ranks stay alive and ask to shrink, and just one side may go on each time. */
#include "comm/common.h"
#include "support/hosts.h"

#define RANKS 4
#define SKIPPED 77

/* The first ranks whose hosts are cut off, in turn. */
static const int cuts[] = {0, 1, 3};
#define CUTS (int)(sizeof cuts / sizeof *cuts)

struct stage {
    struct scene *scene;
    atomic_int ready[CUTS], cut[CUTS], done[CUTS];
};

/* The side that the rule lets go on, as bits of first ranks. */
static unsigned winners(unsigned members, int cut)
{
    unsigned side = 0;
    for (int r = 0; r < RANKS; r++)
        side |= (unsigned)(host_of(r) == host_of(cut)) << r & members;
    int balance = 2 * __builtin_popcount(side) - __builtin_popcount(members);
    return balance > 0 || (balance == 0 && side & members & -members) ? side : members & ~side;
}

static void meet(atomic_int *arrivals, int count)
{
    atomic_fetch_add(arrivals, 1);
    AWAIT(atomic_load(arrivals) == count);
}

static void check_that_it_lost(sley_comm *comm)
{
    sley_comm *child = NULL;
    sley_status st = sley_comm_shrink(&child, comm, NULL, NULL);
    CHECK((st == SLEY_EPEER || st == SLEY_ETIMEDOUT) && error_has("no majority") && !child);
}

static void be_cut_off(int rank, void *arg)
{
    struct stage *stage = arg;
    sley_comm *comm = NULL;
    CHECK_OK(sley_comm_init(&comm, &stage->scene->ids[0], rank, RANKS, NULL));
    unsigned members = (1U << RANKS) - 1;
    for (int i = 0; i < CUTS; i++) {
        unsigned next = winners(members, cuts[i]);
        if (next == members)
            continue;
        int size = sley_comm_size(comm);
        check_sum(comm);
        meet(&stage->ready[i], size);
        if (rank == cuts[i])
            plug_host_of(rank, false);
        meet(&stage->cut[i], size);
        CHECK(sley_barrier(comm, 0, NULL) != SLEY_OK);
        sley_comm *child = NULL;
        if (next >> rank & 1)
            CHECK_OK(sley_comm_shrink(&child, comm, NULL, NULL));
        else
            check_that_it_lost(comm);
        meet(&stage->done[i], size);
        if (rank == cuts[i])
            plug_host_of(rank, true);
        /* A mended cable changes nothing. */
        CHECK(child || sley_comm_shrink(&child, comm, NULL, NULL) != SLEY_OK);
        sley_comm_destroy(comm);
        comm = child;
        members = next;
        if (!comm)
            return;
        unsigned kept = 0;
        for (int r = 0; r < sley_comm_size(comm); r++)
            kept |= 1U << sley_comm_first_rank_of(comm, r);
        CHECK(kept == members);
    }
    check_sum(comm);
    sley_comm_destroy(comm);
}

static void one_side_goes_on_after_each_cut(void **state)
{
    (void)state;
    struct stage *stage = shared_zeroes(sizeof *stage);
    stage->scene = new_scene(0);
    fork_ranks(RANKS, be_cut_off, stage);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(one_side_goes_on_after_each_cut)};
    return hosts_are_real() ? cmocka_run_group_tests(tests, NULL, NULL) : SKIPPED;
}
