/* Collectives whose blocks are long enough to be read straight from the process that has them. */
#include "collective/calls.h"
#include "collective/model.h"
#include "comm/comm.h"

#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>

#define MOST_RANKS 3
#define LONGEST ((4 << 20) + 4099) /* more than a round */
#define NOBODY (-1)

struct scene {
    int unreadable, in_place; /* ranks */
};

static size_t count_between(enum kind kind, int from, int to)
{
    static const size_t counts[MOST_RANKS][MOST_RANKS] = {
        {5, LONGEST, 0}, {LONGEST, 0, 300001}, {0, 300001, LONGEST}};
    if (kind == ALLGATHERV)
        return counts[0][from];
    return kind == ALLTOALLV ? counts[from][to] : misses_root(kind, 0, from, to) ? 0 : LONGEST;
}

static void check_kind(sley_comm *comm, enum kind kind, bool in_place)
{
    const int rank = sley_comm_rank(comm), ranks = sley_comm_size(comm);
    size_t src_counts[MOST_RANKS], dst_counts[MOST_RANKS], offsets[MOST_RANKS];
    char *room = calloc(2 * ranks + 1, LONGEST);
    CHECK(room);
    char *src = room, *dst = room + (in_place ? 0 : ranks * LONGEST);
    char *expected = room + 2 * ranks * LONGEST;
    src += has_parts(kind) ? 0 : rank * LONGEST;
    for (int peer = 0; peer < ranks; peer++) {
        src_counts[peer] = count_between(kind, rank, peer);
        dst_counts[peer] = count_between(kind, peer, rank);
        offsets[peer] = (size_t)peer * LONGEST;
        const size_t first = has_parts(kind) ? offsets[peer] : 0;
        model_input(src + first, SLEY_U8, kind, rank, first, src_counts[peer]);
    }
    const struct call call = {kind,       dst,     dst_counts, offsets, src,
                              src_counts, offsets, LONGEST,    SLEY_U8, .root = 0};
    CHECK_OK(make_call(comm, &call, NULL));
    for (int peer = 0; peer < ranks; peer++) {
        model_input(expected, SLEY_U8, kind, peer, has_parts(kind) ? offsets[rank] : 0,
                    dst_counts[peer]);
        CHECK(memcmp(dst + offsets[peer], expected, dst_counts[peer]) == 0);
    }
    free(room);
}

/* Ranks are forks of one process, so they have this word at one address. */
static bool can_read(int pid)
{
    static int word;
    const struct iovec place = {&word, sizeof word};
    return process_vm_readv(pid, &place, 1, &place, 1, 0) == sizeof word;
}

static void run_kinds(sley_comm *comm, void *arg)
{
    const struct scene *scene = arg;
    if (scene->unreadable != NOBODY)
        drop_privileges(sley_comm_rank(comm) != scene->unreadable);
    static const enum kind kinds[] = {ALLTOALLV, ALLTOALL, SCATTER, ALLGATHER, ALLGATHERV};
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
        check_kind(comm, kinds[i], sley_comm_rank(comm) == scene->in_place);

    const int next = (sley_comm_rank(comm) + 1) % sley_comm_size(comm);
    int32_t allowed = can_read(sley_comm_member(comm, next)->pid);
    CHECK_OK(sley_allreduce(comm, &allowed, &allowed, 1, SLEY_I32, SLEY_MIN, NULL));
    CHECK(scene->in_place != NOBODY || comm->pull_failed == !allowed);
}

static void processes_read_each_other(void **state)
{
    (void)state;
    run_processes(2, NULL, run_kinds, &(struct scene){NOBODY, NOBODY});
    run_processes(3, NULL, run_kinds, &(struct scene){NOBODY, NOBODY});
}

static void one_rank_works_in_place(void **state)
{
    (void)state;
    run_processes(2, NULL, run_kinds, &(struct scene){NOBODY, .in_place = 0});
    run_processes(3, NULL, run_kinds, &(struct scene){NOBODY, .in_place = 1});
}

static void one_rank_may_not_be_read(void **state)
{
    (void)state;
    run_processes(3, NULL, run_kinds, &(struct scene){.unreadable = 2, NOBODY});
}

int main(void)
{
    model_init();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(processes_read_each_other),
        cmocka_unit_test(one_rank_works_in_place),
        cmocka_unit_test(one_rank_may_not_be_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
