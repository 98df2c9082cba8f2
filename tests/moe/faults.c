/* Ranks that disagree, die or stop, and the survivors going on. */
#include "support/hosts.h"
#include "trip.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

static void other_table(sley_comm *comm, void *arg)
{
    (void)arg;
    struct batch batch = batch_plain(comm, 4, 2, 8);
    batch.experts = 3;
    batch.table_slots = 1;
    for (int holder = 0; holder < 3; holder++)
        batch.table[holder][0] = sley_comm_rank(comm) == 1 ? 2 - holder : holder;
    struct trip *trip = trip_create(comm, &batch);
    CHECK_FAILS(sley_moe_dispatch(trip->route, &trip->dispatch, NULL), SLEY_EMISMATCH,
                "hash of the experts' placement");
    trip_destroy(trip);
}

static void other_width(sley_comm *comm, void *arg)
{
    (void)arg;
    struct batch batch = batch_plain(comm, 4, 2, sley_comm_rank(comm) == 1 ? 9 : 8);
    struct trip *trip = trip_create(comm, &batch);
    CHECK_FAILS(sley_moe_dispatch(trip->route, &trip->dispatch, NULL), SLEY_EMISMATCH,
                "moe_dispatch(top 2 of 12 experts, rows of 9 x bf16");
    trip_destroy(trip);
}

static void other_route(sley_comm *comm, void *arg)
{
    (void)arg;
    struct batch batch = batch_plain(comm, 4, 2, 8);
    struct trip *trips[2] = {trip_create(comm, &batch), trip_create(comm, &batch)};
    trip_run(trips[0]);
    trip_run(trips[1]);
    struct trip *trip = trips[sley_comm_rank(comm) == 1];
    /* The mismatch must not overtake a slow rank's last call. */
    CHECK_OK(sley_barrier_among(comm, (int[]){0, 1, 2}, 3, SLEY_TIMEOUT_DEFAULT, NULL));
    CHECK_FAILS(sley_moe_combine(trip->route, &trip->combine, NULL), SLEY_EMISMATCH,
                "on the route of operation 3");
    trip_destroy(trips[0]);
    trip_destroy(trips[1]);
}

static void one_refuses(sley_comm *comm, void *arg)
{
    (void)arg;
    struct batch batch = batch_plain(comm, 4, 2, 8);
    struct trip *trip = trip_create(comm, &batch);
    trip->dispatch.quantization = trip->rank == 1 ? 7 : 0;
    CHECK_FAILS(sley_moe_dispatch(trip->route, &trip->dispatch, NULL),
                trip->rank == 1 ? SLEY_EINVAL : SLEY_EPEER, "quantization is 7");
    trip_destroy(trip);
}

static void ranks_that_disagree_are_reported(void **state)
{
    (void)state;
    run_threads(3, NULL, other_table, NULL);
    run_threads(3, NULL, other_width, NULL);
    run_threads(3, NULL, other_route, NULL);
    run_threads(3, NULL, one_refuses, NULL);
}

static bool memory_has_run_out;

/* This takes the place of the C library's, with which Sley reserves shared memory. */
__attribute__((visibility("default"))) int fallocate(int fd, int mode, off_t offset, off_t len)
{
    if (!memory_has_run_out || mode != 0)
        return (int)syscall(SYS_fallocate, fd, mode, offset, len);
    errno = ENOMEM;
    return -1;
}

/* Rank 0 has its staging, and would write into that of rank 1, which has none. */
static void run_out_of_memory(sley_comm *comm, void *arg)
{
    (void)arg;
    const char *needed = "bytes of shared memory needed";
    struct batch batch = batch_plain(comm, 4, 2, 8);
    struct trip *trip = sley_comm_rank(comm) == 0 ? trip_create(comm, &batch) : NULL;
    sley_moe_desc desc = {sizeof desc, .experts = 8};
    CHECK_OK(sley_barrier_among(comm, (int[]){0, 1}, 2, SLEY_TIMEOUT_DEFAULT, NULL));
    memory_has_run_out = true;
    if (!trip)
        CHECK_FAILS(sley_moe_create(&(sley_moe *){NULL}, comm, &desc), SLEY_ENOMEM, needed);
    CHECK_OK(sley_barrier_among(comm, (int[]){0, 1}, 2, SLEY_TIMEOUT_DEFAULT, NULL));
    if (trip) {
        CHECK_FAILS(sley_moe_dispatch(trip->route, &trip->dispatch, NULL), SLEY_ENOMEM, needed);
        trip_destroy(trip);
    }
}

static void a_shortage_of_shared_memory_is_an_error(void **state)
{
    (void)state;
    if (host_of(0) != host_of(1))
        skip();
    run_processes(2, NULL, run_out_of_memory, NULL);
}

static int fate;

static void meet_fate(int signal_number)
{
    (void)signal_number;
    raise(fate);
}

/* Rank 1 dies or stops at some point of a run of calls of many rounds. If `late`, that is while it
 * waits for rank 3, whose tokens reach their host through it. */
static void lose_a_rank(sley_comm *comm, void *late)
{
    struct batch batch = batch_plain(comm, late ? 2 : 100, 2, 1500);
    batch.dtype = SLEY_F32;
    struct trip *trip = trip_create(comm, &batch);
    if (late)
        trip_run(trip);
    CHECK_OK(sley_comm_set_timeout(comm, fate == SIGSTOP ? 2000000 : SLEY_TIMEOUT_NEVER));
    line_up();
    if (trip->rank == 1) {
        signal(SIGALRM, meet_fate);
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 30000}, NULL);
    }
    if (late && trip->rank == 3)
        usleep(200000);
    sley_status st = SLEY_OK;
    while (st == SLEY_OK) {
        st = sley_moe_dispatch(trip->route, &trip->dispatch, NULL);
        st = st == SLEY_OK ? sley_moe_combine(trip->route, &trip->combine, NULL) : st;
    }
    CHECK_FAILS(st, fate == SIGKILL ? SLEY_EPEER : SLEY_ETIMEDOUT, "rank 1 (pid ");
    CHECK(error_blames(1, 1));
    trip_destroy(trip);
}

static void a_killed_rank_is_named(void **state)
{
    (void)state;
    fate = SIGKILL;
    run_processes(4, NULL, lose_a_rank, NULL);
}

static void a_stopped_rank_is_named(void **state)
{
    (void)state;
    fate = SIGSTOP;
    run_processes(4, NULL, lose_a_rank, NULL);
    run_processes(4, NULL, lose_a_rank, &(bool){true});
}

/* The trip's own description has the counts; this one has only the table to go by. */
static sley_status follow_table(struct trip *trip, const int32_t *table)
{
    sley_moe_desc desc = {sizeof desc, 32, 1, .shared_ranks = 2, .elastic_info = table, 20};
    sley_moe *moe = NULL;
    sley_status st = sley_moe_create(&moe, trip->comm, &desc);
    if (st == SLEY_OK) {
        sley_moe_route_destroy(trip->route);
        CHECK_OK(sley_moe_route_create(&trip->route, moe));
    }
    sley_moe_destroy(moe);
    return st;
}

static void lose_half(sley_comm *comm, void *arg)
{
    (void)arg;
    int32_t table[20] = {1, 4, 1, 9, 0, 1, -1, -1, -1, -1, 2, 3, 0, 1, 6, 7, -1, -1, -1, -1};
    line_up();
    if (table[4 + sley_comm_rank(comm)] < 0)
        raise(SIGKILL);
    sley_comm *survivors = NULL;
    sley_shrink_options keep = {sizeof keep, SLEY_SHRINK_KEEP, (int[]){0, 1, 6, 7}, .count = 4};
    CHECK_OK(sley_comm_shrink(&survivors, comm, &keep, NULL));
    struct batch batch = batch_plain(survivors, 10, 3, 16);
    batch.experts = 9;
    batch.shared_experts = batch.shared_ranks = 1;
    struct trip *trip = trip_create(survivors, &batch);
    CHECK_OK(follow_table(trip, table));
    trip_run(trip);
    CHECK_OK(sley_barrier(survivors, SLEY_TIMEOUT_DEFAULT, NULL));

    table[14] = 5;
    CHECK_FAILS(follow_table(trip, table), SLEY_EINVAL, "elastic_info[14]");
    table[14] = 6;
    table[3] += trip->rank == 3;
    CHECK_OK(follow_table(trip, table));
    CHECK_OK(sley_barrier_among(survivors, (int[]){0, 1, 2, 3}, 4, SLEY_TIMEOUT_DEFAULT, NULL));
    CHECK_FAILS(sley_moe_dispatch(trip->route, &trip->dispatch, NULL), SLEY_EMISMATCH,
                "of 10 experts");
    trip_destroy(trip);
    sley_comm_destroy(survivors);
}

static void survivors_follow_an_elastic_info_table(void **state)
{
    (void)state;
    run_processes(8, NULL, lose_half, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_shortage_of_shared_memory_is_an_error),
        cmocka_unit_test(a_killed_rank_is_named),
        cmocka_unit_test(a_stopped_rank_is_named),
        cmocka_unit_test(survivors_follow_an_elastic_info_table),
        cmocka_unit_test(ranks_that_disagree_are_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
