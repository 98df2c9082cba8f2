/* Growing, with newcomers that come, stay away or die. */
#include "comm/common.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

static void pose_as_launched(int rank, int size)
{
    char text[32];
    snprintf(text, sizeof text, "%d", rank);
    setenv("RANK", text, 1);
    snprintf(text, sizeof text, "%d", size);
    setenv("WORLD_SIZE", text, 1);
}

#define BY_LAUNCHER 4

/* Process 4 stands in for the victim. */
static void replace(int process, void *arg)
{
    struct scene *scene = arg;
    int victim = scene->variant % 4;
    int rank = process == 4 ? victim : process;
    const sley_unique_id *id = scene->variant & BY_LAUNCHER ? NULL : &scene->ids[1];
    pose_as_launched(rank, 4);
    sley_comm *shrunk = NULL;
    if (process == 4) {
        AWAIT(atomic_load(&scene->stage) == 4);
    } else {
        sley_comm *comm = NULL;
        CHECK_OK(id ? sley_comm_init(&comm, &scene->ids[0], rank, 4, NULL)
                    : sley_comm_init_env(&comm, NULL));
        atomic_fetch_add(&scene->stage, 1);
        AWAIT(atomic_load(&scene->stage) == 4);
        if (rank == victim)
            raise(SIGKILL);
        CHECK_OK(sley_comm_shrink(&shrunk, comm, NULL, NULL));
        sley_comm_destroy(comm);
    }
    sley_comm *full = NULL;
    CHECK_OK(sley_comm_grow(&full, shrunk, id, SLEY_AS_AT_FIRST, SLEY_AS_AT_FIRST, NULL));
    CHECK(sley_comm_rank(full) == rank && sley_comm_size(full) == 4);
    for (int r = 0; r < 4; r++) {
        CHECK(sley_comm_parent_rank_of(full, r) == (r == victim ? -1 : r - (r > victim)));
        CHECK(sley_comm_first_rank_of(full, r) == r);
    }
    if (shrunk) {
        check_sum(shrunk);
        CHECK_FAILS(sley_comm_shrink(&full, shrunk, NULL, NULL), SLEY_EINVAL, "already");
    }
    sley_comm_destroy(shrunk);
    check_sum(full);
    sley_comm_destroy(full);
}

static void a_replacement_takes_the_dead_ranks_number(void **state)
{
    (void)state;
    play(5, replace, 0);
    play(5, replace, 2);
    play(5, replace, BY_LAUNCHER + 0);
    play(5, replace, BY_LAUNCHER + 3);
}

/* Three ranks; process 3 is a newcomer that only comes the second time. */
static void stay_away(int rank, void *arg)
{
    struct scene *scene = arg;
    sley_comm *comm = NULL;
    sley_comm *grown = NULL;
    if (rank < 3) {
        CHECK_OK(sley_comm_init(&comm, &scene->ids[0], rank, 3, NULL));
        sley_unique_id id;
        CHECK_OK(sley_unique_id_create(&id));
        CHECK_OK(sley_broadcast(comm, &id, &id, sizeof id, SLEY_U8, 0, NULL));
        CHECK(sley_comm_grow(&grown, comm, &id, rank + 1, 4, OPTIONS(.timeout_us = SECONDS(2))) ==
              SLEY_ETIMEDOUT);
        CHECK(error_blames(1, 0) && !grown);
        check_sum(comm);
    }
    CHECK_OK(sley_comm_grow(&grown, comm, &scene->ids[1], (rank + 1) % 4, 4, NULL));
    CHECK(sley_comm_rank_from_parent(grown, 2) == 3);
    check_sum(grown);
    sley_comm_destroy(grown);
    sley_comm_destroy(comm);
}

static void a_missing_newcomer_does_the_parent_no_harm(void **state)
{
    (void)state;
    play(4, stay_away, 0);
}

static void *die_soon(void *arg)
{
    sleep_seconds(0.1);
    raise(SIGKILL);
    return arg;
}

static void die_while_waiting(int rank, void *arg)
{
    struct scene *scene = arg;
    sley_comm *comm = NULL;
    sley_comm *next = NULL;
    CHECK_OK(sley_comm_init(&comm, &scene->ids[0], rank, 3, OPTIONS(.timeout_us = SECONDS(600))));
    line_up();
    pthread_t thread;
    if (rank == 1)
        CHECK(pthread_create(&thread, NULL, die_soon, NULL) == 0);
    CHECK_FAILS(sley_comm_grow(&next, comm, &scene->ids[1], 3 - rank, 4, NULL), SLEY_EPEER, "died");
    CHECK(error_blames(1, 1));
    CHECK_OK(sley_comm_shrink(&next, comm, NULL, NULL));
    CHECK(sley_comm_size(next) == 2);
    check_sum(next);
    sley_comm_destroy(comm);
    sley_comm_destroy(next);
}

static void an_old_rank_dies_during_a_grow(void **state)
{
    (void)state;
    play(3, die_while_waiting, 0);
}

static void differ(sley_comm *comm, void *arg)
{
    const struct scene *scene = arg;
    int rank = sley_comm_rank(comm);
    sley_comm *child = NULL;
    CHECK_FAILS(sley_comm_grow(&child, comm, &scene->ids[0], 0, 1, NULL), SLEY_EINVAL, "size is 1");
    CHECK_FAILS(sley_comm_grow(&child, comm, &scene->ids[0], 3, 3, NULL), SLEY_EINVAL, "rank is 3");
    CHECK_FAILS(sley_comm_grow(&child, comm, NULL, rank, 3, NULL), SLEY_EINVAL, "no launcher");
    CHECK_FAILS(sley_comm_grow(NULL, NULL, &scene->ids[0], 2, 3, NULL), SLEY_EINVAL, "child");
    CHECK_FAILS(sley_comm_grow(&child, comm, &scene->ids[0], 1, 3, NULL), SLEY_EINVAL,
                "both ask to be rank 1");
    check_sum(comm);
    CHECK_FAILS(sley_comm_grow(&child, comm, &scene->ids[1], rank, 3 + rank, NULL), SLEY_EMISMATCH,
                "grow(to 4 ranks");
}

static void bad_and_differing_calls_are_refused(void **state)
{
    (void)state;
    run_threads(2, NULL, differ, new_scene(0));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_replacement_takes_the_dead_ranks_number),
        cmocka_unit_test(a_missing_newcomer_does_the_parent_no_harm),
        cmocka_unit_test(an_old_rank_dies_during_a_grow),
        cmocka_unit_test(bad_and_differing_calls_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
