/* Shrinking, with real deaths and stops. */
#include "comm/common.h"
#include "support/peers.h"

#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#define SHRINK(...) (&(sley_shrink_options){.size = sizeof(sley_shrink_options), __VA_ARGS__})
#define NAMED(how, ...)                                                                            \
    .rule = (how), .ranks = (int[]){__VA_ARGS__},                                                  \
    .count = sizeof((int[]){__VA_ARGS__}) / sizeof(int)

static bool spans_hosts(const sley_comm *comm)
{
    return sley_comm_hosts(comm) > 1;
}

/* The successor of `parent`, which is destroyed. `kept` has a bit for each first rank. */
static sley_comm *shrink_to(sley_comm *parent, unsigned kept, const sley_shrink_options *shrink)
{
    int first = sley_comm_first_rank_of(parent, sley_comm_rank(parent));
    sley_comm *child = NULL;
    CHECK_OK(sley_comm_shrink(&child, parent, shrink, NULL));
    for (int r = 0; r < sley_comm_size(child); r++) {
        int was = sley_comm_parent_rank_of(child, r);
        CHECK(sley_comm_rank_from_parent(child, was) == r);
        CHECK(sley_comm_first_rank_of(parent, was) == sley_comm_first_rank_of(child, r));
    }
    sley_comm_destroy(parent);
    CHECK(sley_comm_size(child) == __builtin_popcount(kept));
    CHECK(sley_comm_rank(child) == __builtin_popcount(kept & ((1U << first) - 1)));
    for (int r = 0; r < sley_comm_first_size(child); r++) {
        int now = kept >> r & 1 ? __builtin_popcount(kept & ((1U << r) - 1)) : -1;
        CHECK(sley_comm_rank_from_first(child, r) == now);
    }
    check_sum(child);
    return child;
}

static sley_comm *start(const struct scene *scene, int rank, int size, double timeout)
{
    sley_comm *comm = NULL;
    CHECK_OK(
        sley_comm_init(&comm, &scene->ids[0], rank, size, OPTIONS(.timeout_us = SECONDS(timeout))));
    check_sum(comm);
    return comm;
}

static void lose_one(int rank, void *arg)
{
    struct scene *scene = arg;
    sley_comm *comm = start(scene, rank, 4, 600);
    line_up();
    if (rank == scene->variant)
        raise(SIGKILL);
    CHECK(sley_barrier(comm, 0, NULL) == SLEY_EPEER && error_blames(1, scene->variant));
    sley_comm_destroy(shrink_to(comm, 0xf & ~(1U << scene->variant), NULL));
}

static void survivors_go_on_without_any_one_rank(void **state)
{
    (void)state;
    for (int victim = 0; victim < 4; victim++)
        play(4, lose_one, victim);
}

static void lose_two(int rank, void *arg)
{
    struct scene *scene = arg;
    sley_comm *comm = start(scene, rank, 6, 600);
    line_up();
    if (rank == 0)
        raise(SIGKILL);
    CHECK(sley_barrier(comm, 0, NULL) == SLEY_EPEER);
    /* Rank 1 dies inside the shrink, which rank 5 keeps open until then. */
    if (rank == 1)
        ualarm(50000, 0);
    if (rank == 5) {
        sley_peer_info peer = {.size = sizeof peer};
        AWAIT(sley_comm_get_peer(comm, &peer, 1) == SLEY_OK && peer.state == SLEY_PEER_DEAD);
    }
    sley_comm_destroy(shrink_to(comm, 0x3c, NULL));
}

static void die(int number)
{
    (void)number;
    raise(SIGKILL);
}

static void rank_0_dies_and_then_another_during_the_shrink(void **state)
{
    (void)state;
    signal(SIGALRM, die);
    play(6, lose_two, 0);
    signal(SIGALRM, SIG_DFL);
}

static void lose_in_turn(int rank, void *arg)
{
    sley_comm *comm = start(arg, rank, 8, 600);
    struct scene *scene = arg;
    unsigned kept = 0xff;
    for (int victim = 2, sums = 0; victim <= 5; victim++) {
        /* No rank may die before all have their sums. */
        sums += sley_comm_size(comm);
        atomic_fetch_add(&scene->stage, 1);
        AWAIT(atomic_load(&scene->stage) >= sums);
        if (rank == victim)
            raise(SIGKILL);
        kept &= ~(1U << victim);
        AWAIT(sley_comm_status(comm) == SLEY_EPEER);
        comm = shrink_to(comm, kept, NULL);
    }
    /* The example in the operator's description. */
    const int32_t expected[20] = {1, 4, 0, 0, 0, 1, -1, -1, -1, -1,
                                  2, 3, 0, 1, 6, 7, -1, -1, -1, -1};
    int32_t table[20];
    CHECK_OK(sley_comm_elastic_info(comm, table, 20));
    CHECK(memcmp(table, expected, sizeof table) == 0);
    CHECK_FAILS(sley_comm_elastic_info(comm, table, 12), SLEY_EINVAL, "must be 20");
    sley_comm_destroy(comm);
}

static void maps_and_elastic_info_span_successive_shrinks(void **state)
{
    (void)state;
    play(8, lose_in_turn, 0);
}

enum {
    BLAMED,
    UNBLAMED,
    DROPPED
};

static void wake_evicted(int rank, void *arg)
{
    struct scene *scene = arg;
    sley_comm *comm = start(scene, rank, 4, 600);
    atomic_store(&scene->pids[rank], getpid());
    line_up();
    sley_comm *child = NULL;
    if (rank == 0) {
        raise(SIGSTOP);
        int64_t value = 1000;
        CHECK(sley_allreduce(comm, &value, &value, 1, SLEY_I64, SLEY_SUM, NULL) != SLEY_OK);
        CHECK_FAILS(sley_comm_shrink(&child, comm, SHRINK(.grace_us = 1000), NULL), SLEY_EABORTED,
                    "rank 0 has been evicted: the job goes on with ranks 1, 2, 3");
        CHECK(sley_comm_shrink(&child, comm, SHRINK(NAMED(SLEY_SHRINK_KEEP, 0)), NULL) ==
              SLEY_EABORTED);
        CHECK(!child);
        atomic_fetch_add(&scene->stage, 1);
        AWAIT(atomic_load(&scene->stage) == 4);
        sley_comm_destroy(comm);
        return;
    }
    if (scene->variant == BLAMED)
        CHECK(sley_barrier(comm, timeout_without(comm, 0, SECONDS(0.1)), NULL) == SLEY_ETIMEDOUT &&
              error_blames(1, 0));
    CHECK_OK(sley_comm_shrink(&child, comm,
                              scene->variant == BLAMED     ? NULL
                              : scene->variant == UNBLAMED ? SHRINK(.grace_us = SECONDS(2))
                                                           : SHRINK(NAMED(SLEY_SHRINK_DROP, 0)),
                              NULL));
    CHECK(sley_comm_size(child) == 3);
    check_sum(child);
    atomic_fetch_add(&scene->stage, 1);
    AWAIT(atomic_load(&scene->stage) == 4 || kill(atomic_load(&scene->pids[0]), SIGCONT) != 0);
    check_sum(child);
    sley_comm_destroy(comm);
    sley_comm_destroy(child);
}

static void a_stopped_rank_is_evicted_and_told_when_it_wakes(void **state)
{
    (void)state;
    for (int variant = BLAMED; variant <= DROPPED; variant++)
        play(4, wake_evicted, variant);
}

static void outlive_most(int rank, void *arg)
{
    struct scene *scene = arg;
    sley_comm *comm = start(scene, rank, 4, 600);
    line_up();
    if (!(scene->variant >> rank & 1))
        raise(SIGKILL);
    bool majority = scene->variant & 1; /* two of four are left */
    if (majority || !spans_hosts(comm)) {
        sley_comm_destroy(shrink_to(comm, scene->variant, NULL));
        return;
    }
    sley_comm *child = NULL;
    CHECK_FAILS(sley_comm_shrink(&child, comm, NULL, NULL), SLEY_EPEER, "no majority");
    CHECK(error_blames(2, 0, 1));
    sley_comm_destroy(shrink_to(comm, 0xc, SHRINK(NAMED(SLEY_SHRINK_KEEP, 3, 2))));
}

static void only_across_hosts_is_a_majority_needed(void **state)
{
    (void)state;
    play(4, outlive_most, 0x3);
    play(4, outlive_most, 0x9);
    play(4, outlive_most, 0xc);
}

static void name_the_dead(int rank, void *arg)
{
    struct scene *scene = arg;
    sley_comm *comm = start(scene, rank, 5, 600);
    line_up();
    if (rank == 0 || rank == 3)
        raise(SIGKILL);
    sley_comm *child = NULL;
    CHECK_FAILS(sley_comm_shrink(&child, comm, SHRINK(NAMED(SLEY_SHRINK_DROP, 0)), NULL),
                SLEY_EPEER, "died");
    CHECK(error_blames(1, 3));
    sley_comm_destroy(shrink_to(comm, 0x16, NULL));
}

static void a_named_member_that_is_dead_is_named_back(void **state)
{
    (void)state;
    play(5, name_the_dead, 0);
}

static void name_differently(sley_comm *comm, void *arg)
{
    sley_comm *child = NULL;
    int rank = sley_comm_rank(comm);
    if (rank < 2) {
        CHECK_FAILS(sley_comm_shrink(&child, comm,
                                     rank == 0 ? SHRINK(NAMED(SLEY_SHRINK_DROP, 2))
                                               : SHRINK(NAMED(SLEY_SHRINK_KEEP, 0, 1, 2)),
                                     NULL),
                    SLEY_EMISMATCH, "ranks 0, 1, 2");
        CHECK(error_blames(2, 0, 1));
    }
    sley_comm_abort(comm);
    if (rank == 2)
        AWAIT(atomic_load((atomic_int *)arg) == 2);
    atomic_fetch_add((atomic_int *)arg, 1);
    CHECK_OK(sley_comm_shrink(&child, comm, SHRINK(.rule = SLEY_SHRINK_DROP), NULL));
    check_sum(child);
    sley_comm_destroy(child);
}

static void lists_that_differ_are_both_shown(void **state)
{
    (void)state;
    run_threads(3, OPTIONS(.timeout_us = SLEY_TIMEOUT_NEVER), name_differently,
                shared_zeroes(sizeof(atomic_int)));
}

static void make_subgroups(sley_comm *comm, void *arg)
{
    (void)arg;
    int rank = sley_comm_rank(comm);
    for (int i = 0; i < 6; i++) {
        int dropped = i / 2;
        sley_comm *child = NULL;
        if (rank != dropped) {
            CHECK_OK(sley_comm_shrink(
                &child, comm, SHRINK(NAMED(SLEY_SHRINK_DROP, dropped), .keep_parent = SLEY_ON),
                OPTIONS(.share = i % 2)));
            CHECK(sley_comm_rank(child) == rank - (rank > dropped));
            check_sum(child);
        }
        check_sum(comm);
        sley_comm_destroy(child);
    }
}

static void keep_parent_makes_subgroups(void **state)
{
    (void)state;
    run_threads(4, NULL, make_subgroups, NULL);
}

static void interrupt_the_others(sley_comm *comm, void *arg)
{
    bool aborts = *(bool *)arg;
    sley_stream *stream = NULL;
    CHECK_OK(sley_stream_create(&stream, NULL));
    if (sley_comm_rank(comm) == 1 && aborts)
        sley_comm_abort(comm);
    else if (sley_comm_rank(comm) == 2)
        sley_barrier(comm, 0, stream);
    else if (sley_comm_rank(comm) != 1)
        CHECK_FAILS(sley_barrier(comm, 0, NULL), SLEY_EABORTED, aborts ? "" : "is shrinking");
    sley_comm *child = NULL;
    CHECK_OK(sley_comm_shrink(&child, comm, NULL, NULL));
    CHECK(sley_comm_size(child) == 4);
    check_sum(child);
    CHECK_FAILS(sley_comm_shrink(&child, comm, NULL, NULL), SLEY_EINVAL, "already");
    int32_t table[12];
    CHECK_OK(sley_comm_elastic_info(child, table, 12));
    CHECK(table[0] == 0 && table[1] == 4 && table[7] == 3 && table[11] == 3);
    sley_comm_destroy(child);
    sley_stream_wait(stream, 0);
    sley_stream_destroy(stream);
}

static void a_shrink_ends_the_parents_calls_and_follows_an_abort(void **state)
{
    (void)state;
    run_threads(4, NULL, interrupt_the_others, &(bool){false});
    run_threads(4, NULL, interrupt_the_others, &(bool){true});
}

static void *end_without_destroying(void *arg)
{
    sley_comm **comms = arg;
    CHECK_OK(sley_comm_tie_to_thread(comms[0]));
    CHECK_OK(sley_comm_duplicate(&comms[1], comms[0], NULL));
    pthread_exit(NULL);
}

static void lose_a_thread(sley_comm *comm, void *arg)
{
    sley_comm *comms[2] = {comm};
    if (sley_comm_rank(comm) == 1) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, end_without_destroying, comms) == 0);
        pthread_join(thread, NULL);
        AWAIT(atomic_load((atomic_int *)arg) == 2);
        sley_comm_destroy(comms[1]);
        return;
    }
    CHECK_OK(sley_comm_duplicate(&comms[1], comm, NULL));
    CHECK_FAILS(sley_barrier(comms[1], 0, NULL), SLEY_EPEER, "died");
    CHECK(error_blames(1, 1));
    sley_comm_destroy(shrink_to(comms[1], 0x5, NULL));
    CHECK(sley_barrier(comm, 0, NULL) == SLEY_EPEER);
    atomic_fetch_add((atomic_int *)arg, 1);
}

static void a_rank_that_is_tied_to_a_thread_dies_with_it(void **state)
{
    (void)state;
    run_threads(3, OPTIONS(.timeout_us = SLEY_TIMEOUT_NEVER), lose_a_thread,
                shared_zeroes(sizeof(atomic_int)));
}

static void *shrink_until_aborted(void *comm)
{
    sley_comm *child = NULL;
    CHECK_FAILS(sley_comm_shrink(&child, comm, SHRINK(.grace_us = SLEY_TIMEOUT_NEVER), NULL),
                SLEY_EABORTED, "aborted");
    return NULL;
}

static void an_abort_ends_a_shrink(void **state)
{
    (void)state;
    sley_comm *comms[2];
    CHECK_OK(sley_comm_init_all(comms, 2, NULL));
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, shrink_until_aborted, comms[0]) == 0);
    AWAIT(sley_comm_status(comms[0]) != SLEY_OK);
    sley_comm_abort(comms[0]);
    pthread_join(thread, NULL);
    sley_comm_destroy(comms[0]);
    sley_comm_destroy(comms[1]);
}

static void bad_arguments_leave_the_parent_alone(void **state)
{
    (void)state;
    sley_comm *comms[3];
    CHECK_OK(sley_comm_init_all(comms, 3, NULL));
    const struct {
        const sley_shrink_options *shrink;
        const char *text;
    } cases[] = {
        {SHRINK(.rule = 3), "rule is 3"},
        {SHRINK(.grace_us = -2), "timeout"},
        {SHRINK(.keep_parent = 7), "keep_parent is 7"},
        {SHRINK(.keep_parent = SLEY_ON), "need the rule"},
        {SHRINK(NAMED(SLEY_SHRINK_AGREE, 1)), "need the rule"},
        {SHRINK(.rule = SLEY_SHRINK_KEEP, .count = 1), "ranks is null"},
        {SHRINK(.rule = SLEY_SHRINK_DROP, .count = -1), "count is -1"},
        {SHRINK(NAMED(SLEY_SHRINK_KEEP, 0, 3)), "ranks[1] is 3"},
        {SHRINK(NAMED(SLEY_SHRINK_DROP, 1, 1)), "rank 1 twice"},
        {SHRINK(NAMED(SLEY_SHRINK_DROP, 0)), "must not call"},
    };
    sley_comm *child = NULL;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        CHECK_FAILS(sley_comm_shrink(&child, comms[0], cases[i].shrink, NULL), SLEY_EINVAL,
                    cases[i].text);
    CHECK_FAILS(sley_comm_shrink(NULL, comms[0], NULL, NULL), SLEY_EINVAL, "child is null");
    CHECK(sley_comm_shrink(&child, NULL, NULL, NULL) == SLEY_EINVAL);
    CHECK(sley_comm_shrink(
              &child, comms[0],
              SHRINK(NAMED(SLEY_SHRINK_DROP, 1), .keep_parent = SLEY_ON, .grace_us = SECONDS(0.05)),
              NULL) == SLEY_ETIMEDOUT);
    CHECK(error_blames(1, 2) && !child);
    CHECK_OK(sley_comm_status(comms[0]));
    CHECK(sley_comm_first_size(NULL) == -1 && sley_comm_first_rank_of(comms[0], 3) == -1);
    CHECK(sley_comm_rank_from_parent(comms[0], -1) == -1);
    CHECK(sley_comm_elastic_info(NULL, NULL, 0) == SLEY_EINVAL);
    for (int r = 0; r < 3; r++)
        sley_comm_destroy(comms[r]);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest with_threads[] = {
        cmocka_unit_test(keep_parent_makes_subgroups),
        cmocka_unit_test(lists_that_differ_are_both_shown),
        cmocka_unit_test(a_shrink_ends_the_parents_calls_and_follows_an_abort),
        cmocka_unit_test(a_rank_that_is_tied_to_a_thread_dies_with_it),
        cmocka_unit_test(an_abort_ends_a_shrink),
        cmocka_unit_test(bad_arguments_leave_the_parent_alone),
    };
    const struct CMUnitTest with_processes[] = {
        cmocka_unit_test(survivors_go_on_without_any_one_rank),
        cmocka_unit_test(rank_0_dies_and_then_another_during_the_shrink),
        cmocka_unit_test(maps_and_elastic_info_span_successive_shrinks),
        cmocka_unit_test(a_stopped_rank_is_evicted_and_told_when_it_wakes),
        cmocka_unit_test(only_across_hosts_is_a_majority_needed),
        cmocka_unit_test(a_named_member_that_is_dead_is_named_back),
    };
    return argc > 1 && strcmp(argv[1], "threads") == 0
               ? cmocka_run_group_tests(with_threads, NULL, NULL)
               : cmocka_run_group_tests(with_processes, NULL, NULL);
}
