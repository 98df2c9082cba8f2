/* Split and duplicate, sharing, and the queries. */
#include "comm/common.h"
#include "support/hosts.h"

#include <limits.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

/* A number that every rank can work out for every other. */
static int draw(int round, int rank, int salt, int range)
{
    uint32_t x = (uint32_t)(round * 1000 + rank * 10 + salt) * 2654435761U;
    return (int)((x ^ x >> 15) * 2246822519U >> 8) % range;
}

static int color_of(int round, int rank)
{
    static const int colors[] = {SLEY_NO_COLOR, 0, 0, 5, INT_MAX};
    return colors[draw(round, rank, 1, 5)];
}

static int key_of(int round, int rank)
{
    static const int keys[] = {INT_MIN, -1, 0, 0, 7, INT_MAX};
    return keys[draw(round, rank, 2, 6)];
}

static void check_child(const sley_comm *child, const sley_comm *parent, int round)
{
    int color = color_of(round, sley_comm_rank(parent));
    int size = 0;
    for (int r = 0; r < sley_comm_size(parent); r++) {
        if (color_of(round, r) != color)
            continue;
        int ahead = 0;
        for (int o = 0; o < sley_comm_size(parent); o++)
            ahead +=
                color_of(round, o) == color && (key_of(round, o) < key_of(round, r) ||
                                                (key_of(round, o) == key_of(round, r) && o < r));
        CHECK(sley_comm_parent_rank_of(child, ahead) == r);
        CHECK(r != sley_comm_rank(parent) || sley_comm_rank(child) == ahead);
        size++;
    }
    CHECK(sley_comm_size(child) == size);
    CHECK(info_of(child).parent_hash == info_of(parent).hash);
}

static void split_at_random(sley_comm *comm, void *arg)
{
    (void)arg;
    int rank = sley_comm_rank(comm);
    for (int round = 0; round < 20; round++) {
        sley_comm *child = comm;
        CHECK_OK(sley_comm_split(&child, comm, color_of(round, rank), key_of(round, rank),
                                 OPTIONS(.share = (round + rank) % 2 ? SLEY_ON : SLEY_OFF)));
        CHECK((child == NULL) == (color_of(round, rank) == SLEY_NO_COLOR));
        if (child) {
            check_child(child, comm, round);
            check_sum(child);
        }
        sley_comm_destroy(child);
    }
    check_sum(comm);
}

static void ranks_are_ordered_by_key_then_rank(void **state)
{
    (void)state;
    run_threads(1, NULL, split_at_random, NULL);
    run_threads(7, NULL, split_at_random, NULL);
}

static void so_are_process_ranks(void **state)
{
    (void)state;
    run_processes(5, NULL, split_at_random, NULL);
}

static void split_badly(sley_comm *comm, void *arg)
{
    sley_comm *child = NULL;
    CHECK_FAILS(sley_comm_split(&child, comm, -2, 0, NULL), SLEY_EINVAL, "color is -2");
    CHECK_FAILS(sley_comm_duplicate(NULL, comm, NULL), SLEY_EINVAL, "child is null");
    CHECK_FAILS(sley_comm_duplicate(&child, comm, OPTIONS(.share = SLEY_ON, .threads = 9)),
                SLEY_EINVAL, "shares the parent's 1");
    check_sum(comm);
    bool refuses = *(bool *)arg;
    if (sley_comm_rank(comm) == 1 && refuses)
        CHECK(sley_comm_split(&child, comm, -2, 0, NULL) == SLEY_EINVAL);
    else if (sley_comm_rank(comm) == 1)
        CHECK_FAILS(sley_barrier(comm, 0, NULL), SLEY_EMISMATCH, "called split");
    else
        CHECK_FAILS(sley_comm_split(&child, comm, 0, 0, NULL),
                    refuses ? SLEY_EPEER : SLEY_EMISMATCH,
                    refuses ? "color is -2" : "called barrier");
    CHECK(child == NULL);
}

static void a_split_is_stamped_like_any_collective(void **state)
{
    (void)state;
    run_threads(2, OPTIONS(.threads = 1), split_badly, &(bool){true});
    run_threads(2, OPTIONS(.threads = 1), split_badly, &(bool){false});
}

#define STOPS 3 /* rounds in which the rank stops; in the later ones it dies */

/* A timer signals rank 3 at some point of an endless row of splits. */
static void split_until_a_mishap(int rank, void *arg)
{
    struct scene *scene = arg;
    bool dies = scene->variant >= STOPS;
    sley_comm *comm = NULL;
    CHECK_OK(sley_comm_init(&comm, scene->ids, rank, 4, NULL));
    CHECK_OK(sley_comm_set_timeout(comm, SECONDS(dies ? 60 : 2)));
    line_up();
    if (rank == 3) {
        timer_t timer;
        struct sigevent event = {.sigev_notify = SIGEV_SIGNAL,
                                 .sigev_signo = dies ? SIGKILL : SIGSTOP};
        struct itimerspec when = {.it_value.tv_nsec = 1000000 + scene->variant * 137000};
        CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0 &&
              timer_settime(timer, 0, &when, NULL) == 0);
    }
    sley_status st = SLEY_OK;
    while (st == SLEY_OK) {
        sley_comm *child = NULL;
        st = sley_comm_split(&child, comm, rank > 0, -rank, NULL);
        sley_comm_destroy(child);
    }
    CHECK(st == (dies ? SLEY_EPEER : SLEY_ETIMEDOUT));
    /* A host that cannot reach a stalled root cannot tell which other ranks have. */
    int blamed[4];
    int count = sley_last_error_ranks(blamed, 4);
    CHECK(count > 0 && blamed[count - 1] == 3 && (count == 1 || (spans_hosts() && !dies)));
    CHECK(!dies || error_has("died"));
    sley_comm_destroy(comm);
}

static void a_death_or_stall_at_any_step_is_named_in_the_parents_ranks(void **state)
{
    (void)state;
    for (int round = 0; round < STOPS + 30; round++)
        play(4, split_until_a_mishap, round);
}

static void split_short_of_memory(sley_comm *comm, void *arg)
{
    (void)arg;
    int rank = sley_comm_rank(comm);
    CHECK(rank != 2 || setrlimit(RLIMIT_FSIZE, &(struct rlimit){4096, 4096}) == 0);
    sley_comm *child = NULL;
    CHECK_FAILS(sley_comm_split(&child, comm, 0, -rank, NULL), SLEY_ENOMEM, "because of rank 2");
    CHECK(error_blames(1, 2));
}

static void a_child_that_cannot_start_fails_the_split(void **state)
{
    (void)state;
    run_processes(3, NULL, split_short_of_memory, NULL);
}

static void check_matmul(sley_comm *comm)
{
    float y = 0;
    float weight = 3;
    sley_gmm_plan *plan = plan_of(comm, &weight);
    CHECK_OK(run_plan(plan, &y, &(float){2}));
    CHECK(y == 6.0F * (float)sley_comm_size(comm));
    sley_gmm_plan_destroy(plan);
}

static void outlive_the_parent(int rank, void *arg)
{
    struct scene *scene = arg;
    sley_comm *parent = NULL;
    sley_comm *child = NULL;
    sley_comm *apart = NULL;
    CHECK_OK(sley_comm_init(&parent, &scene->ids[0], rank, 2, OPTIONS(.threads = 3)));
    check_matmul(parent);
    int threads = count_entries("/proc/self/task");
    CHECK_OK(sley_comm_duplicate(&child, parent, OPTIONS(.share = SLEY_ON)));
    check_matmul(child);
    CHECK(count_entries("/proc/self/task") == threads);
    CHECK_OK(sley_comm_duplicate(&apart, parent, NULL));
    CHECK(info_of(apart).private_bytes < 4096 || spans_hosts());
    CHECK(info_of(child).private_bytes > 65536);
    check_matmul(apart);
    CHECK(count_entries("/proc/self/task") == threads + 3 || spans_hosts());

    sley_comm_destroy(parent);
    check_matmul(child);
    CHECK_OK(sley_barrier(apart, 0, NULL));
    line_up();
    if (rank == 1)
        raise(SIGKILL);
    CHECK_FAILS(sley_barrier(child, 0, NULL), SLEY_EPEER, "died");
    CHECK_FAILS(sley_barrier(apart, 0, NULL), SLEY_EPEER, "died");
}

static void a_sharing_child_adds_no_thread_and_outlives_its_parent(void **state)
{
    (void)state;
    play(2, outlive_the_parent, 0);
}

struct log {
    char text[8];
    int length;
};

static sley_status write_name(sley_comm *comm, void *arg, bool cancelled)
{
    struct log *log = arg;
    sleep_seconds(log->length == 0 ? 0.05 : 0);
    log->text[log->length++] = cancelled ? '?' : *info_of(comm).name;
    return SLEY_OK;
}

static void call_on_relatives(sley_comm *comm, void *arg)
{
    (void)arg;
    sley_comm *child = NULL;
    sley_stream *stream = NULL;
    struct log log = {0};
    CHECK_OK(sley_comm_duplicate(&child, comm, OPTIONS(.share = SLEY_ON, .name = "child")));
    CHECK_OK(sley_stream_create(&stream, NULL));
    CHECK_OK(sley_comm_call(comm, write_name, &log, stream));
    CHECK_OK(sley_comm_call(child, write_name, &log, NULL));
    CHECK(strcmp(log.text, "pc") == 0);
    sley_stream_destroy(stream);
    sley_comm_destroy(child);
}

static void relatives_that_share_keep_one_order(void **state)
{
    (void)state;
    run_threads(2, OPTIONS(.name = "parent"), call_on_relatives, NULL);
}

static void abort_a_family(sley_comm *comm, void *arg)
{
    (void)arg;
    const sley_comm_options *share = OPTIONS(.share = SLEY_ON);
    sley_comm *top = NULL;
    sley_comm *middle = NULL;
    sley_comm *bottom = NULL;
    sley_comm *apart = NULL;
    CHECK_OK(sley_comm_duplicate(&top, comm, share));
    CHECK_OK(sley_comm_duplicate(&middle, top, share));
    CHECK_OK(sley_comm_duplicate(&bottom, middle, share));
    CHECK_OK(sley_comm_duplicate(&apart, top, NULL));
    sley_comm_destroy(middle);
    check_sum(comm);
    if (sley_comm_rank(comm) == 0)
        sley_comm_abort(top);
    CHECK_FAILS(sley_barrier(bottom, 0, NULL), SLEY_EABORTED, "aborted");
    CHECK(error_blames(1, 0));
    check_sum(apart);
    check_sum(comm);
    CHECK_FAILS(sley_comm_duplicate(&middle, top, NULL), SLEY_EABORTED, "aborted");
    sley_comm_destroy(top);
    sley_comm_destroy(bottom);
    sley_comm_destroy(apart);
}

static void abort_reaches_just_the_descendants_that_share(void **state)
{
    (void)state;
    run_threads(3, NULL, abort_a_family, NULL);
}

static void check_maps(const sley_comm *comm, const struct scene *scene)
{
    char hostname[HOST_NAME_MAX + 1] = "";
    gethostname(hostname, sizeof hostname);
    CHECK(sley_comm_hosts(comm) == 1 && sley_comm_local_size(comm, 0) == 3);
    for (int r = 0; r < 3; r++) {
        int host = sley_comm_host_of(comm, r);
        CHECK(sley_comm_rank_at(comm, host, sley_comm_local_rank_of(comm, r)) == r);
        CHECK(sley_comm_parent_rank_of(comm, r) == -1);
        sley_peer_info peer = {.size = sizeof peer};
        CHECK_OK(sley_comm_get_peer(comm, &peer, r));
        CHECK(peer.pid == scene->pids[r] && peer.threads == r + 1 && peer.cpus >= 1);
        CHECK(peer.state == SLEY_PEER_ALIVE && peer.operations >= 1);
        CHECK(strcmp(peer.hostname, hostname) == 0);
    }
    CHECK(sley_comm_host_of(comm, 3) == -1 && sley_comm_rank_at(comm, 1, 0) == -1);
    CHECK_FAILS(sley_comm_get_peer(comm, &(sley_peer_info){0}, 3), SLEY_EINVAL, "rank is 3");
    CHECK_FAILS(sley_comm_get_info(comm, &(sley_comm_info){0}), SLEY_EINVAL, "size is 0");
}

static void ask_everything(int rank, void *arg)
{
    struct scene *scene = arg;
    scene->pids[rank] = getpid();
    const int64_t staging[] = {2 << 20, 0, 1 << 20};
    sley_comm *comm = NULL;
    CHECK_OK(
        sley_comm_init(&comm, &scene->ids[0], rank, 3,
                       OPTIONS(.name = rank == 0 ? "tensor" : "other", .threads = rank + 1,
                               .timeout_us = SECONDS(100 + rank), .staging_bytes = staging[rank])));
    sley_comm_info info = info_of(comm);
    CHECK(strcmp(info.name, "tensor") == 0 && info.operations == 0 && info.parent_hash == 0);
    CHECK(info.staging_bytes == 1 << 20);
    int64_t hash = (int64_t)info.hash;
    CHECK_OK(sley_allreduce(comm, &hash, &hash, 1, SLEY_I64, SLEY_MAX, NULL));
    CHECK(hash == (int64_t)info.hash && info_of(comm).operations == 1);
    check_maps(comm, scene);
    check_matmul(comm);

    sley_comm *child = NULL;
    CHECK_OK(sley_comm_duplicate(&child, comm, NULL));
    sley_comm_info inherited = info_of(child);
    CHECK(inherited.hash != info.hash && strlen(inherited.name) == 16);
    CHECK(inherited.timeout_us == SECONDS(100 + rank) && inherited.staging_bytes == 1 << 20);
    CHECK(sley_comm_threads(child) == rank + 1 && sley_comm_rank(child) == rank);

    /* An older program's struct ends after the hash. */
    sley_comm_info older = {.size = offsetof(sley_comm_info, parent_hash), .parent_hash = 7};
    CHECK_OK(sley_comm_get_info(child, &older));
    CHECK(older.hash == inherited.hash && older.parent_hash == 7);
}

static void queries_agree_and_children_inherit(void **state)
{
    (void)state;
    if (spans_hosts())
        skip();
    play(3, ask_everything, 0);
}

/* With the argument "threads", just the tests whose ranks are threads. */
int main(int argc, char **argv)
{
    (void)argv;
    const struct CMUnitTest threads[] = {
        cmocka_unit_test(ranks_are_ordered_by_key_then_rank),
        cmocka_unit_test(a_split_is_stamped_like_any_collective),
        cmocka_unit_test(relatives_that_share_keep_one_order),
        cmocka_unit_test(abort_reaches_just_the_descendants_that_share),
    };
    const struct CMUnitTest processes[] = {
        cmocka_unit_test(so_are_process_ranks),
        cmocka_unit_test(a_death_or_stall_at_any_step_is_named_in_the_parents_ranks),
        cmocka_unit_test(a_child_that_cannot_start_fails_the_split),
        cmocka_unit_test(a_sharing_child_adds_no_thread_and_outlives_its_parent),
        cmocka_unit_test(queries_agree_and_children_inherit),
    };
    return argc > 1 ? cmocka_run_group_tests(threads, NULL, NULL)
                    : cmocka_run_group_tests(processes, NULL, NULL);
}
