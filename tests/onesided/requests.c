/* The copy engine: shared work, batches, and requests that outlive what they were made on. */
#include "views.h"

#include <time.h>

#define BIG (3 * 1024 * 1024)
#define PIECES 300 /* more than the engine holds at once */
#define PIECE 3000

struct rig {
    sley_comm *comm;
    sley_window *window;
    char *own, *local;
    char *remote; /* what the next rank's copy holds */
};

static struct rig rig_open(sley_comm *comm)
{
    sley_window *window = patterned_window(comm, BIG);
    return (struct rig){comm, window, own_copy(comm, window), new_pattern(BIG, 99),
                        new_pattern(BIG, next_rank(comm))};
}

static void rig_close(struct rig *rig)
{
    free(rig->local);
    free(rig->remote);
}

static sley_request start_get(const struct rig *rig, int64_t offset, int64_t bytes,
                              sley_mover mover)
{
    sley_request request;
    sley_tensor dst = sley_vector(rig->local + offset, SLEY_U8, bytes);
    sley_tensor src = sley_vector(rig->own + offset, SLEY_U8, bytes);
    CHECK_OK(sley_get_async(rig->window, &request, &dst, &src, next_rank(rig->comm), mover));
    return request;
}

static void poll_until_complete(sley_comm *comm, sley_request request)
{
    sley_status st;
    while ((st = sley_request_test(comm, request)) == SLEY_EPENDING)
        sleep_seconds(1e-4);
    CHECK_OK(st);
}

/* The engine and a waiter cut the transfer at places that fall inside rows. */
static void share_strided(sley_comm *comm, void *arg)
{
    (void)arg;
    struct rig rig = rig_open(comm);
    char *model = new_pattern(BIG, 99);
    for (int64_t cols = 1001; cols < 1004; cols++) {
        const int64_t shape[] = {7, 37, cols};
        sley_tensor dst = sley_tensor_dense(rig.local + cols, SLEY_F64, 3, shape);
        sley_tensor src = sley_tensor_dense(rig.own, SLEY_F64, 3, shape);
        src.stride[0] = 40 * 1100;
        src.stride[1] = 1100;
        sley_request request;
        CHECK_OK(
            sley_get_async(rig.window, &request, &dst, &src, next_rank(comm), SLEY_MOVER_ENGINE));
        sley_status st = sley_request_wait(comm, request, cols == 1001 ? 1 : SLEY_TIMEOUT_NEVER);
        CHECK(st == SLEY_OK || (st == SLEY_EPENDING && cols == 1001));
        poll_until_complete(comm, request);
        dst = rebased(dst, rig.local, model);
        src = rebased(src, rig.own, rig.remote);
        naive_copy(&dst, &src);
        CHECK(memcmp(rig.local, model, BIG) == 0);
    }
    barrier(comm);
    free(model);
    rig_close(&rig);
}
RANK_TEST(a_large_transfer_is_shared_with_its_waiter, run_threads, 2, share_strided)

static void start_many(int thread, void *arg)
{
    const struct rig *rig = arg;
    sley_request requests[PIECES];
    int64_t first = thread * PIECES * PIECE;
    for (int i = 0; i < PIECES; i++)
        requests[i] = start_get(rig, first + i * PIECE, PIECE, SLEY_MOVER_ENGINE);
    for (int i = PIECES - 1; i >= 0; i--) {
        CHECK_OK(sley_request_wait(rig->comm, requests[i], SLEY_TIMEOUT_DEFAULT));
        CHECK(memcmp(rig->local + first + i * PIECE, rig->remote + first + i * PIECE, PIECE) == 0);
        CHECK_OK(sley_request_test(rig->comm, requests[i]));
    }
}

static void many_threads(sley_comm *comm, void *arg)
{
    (void)arg;
    struct rig rig = rig_open(comm);
    run_team(3, start_many, &rig);
    barrier(comm);
    rig_close(&rig);
}
RANK_TEST(threads_share_an_engine, run_threads, 2, many_threads)

/* Runs of pieces continue one another; between the runs the peer changes, or a piece is empty. */
static void batches(sley_comm *comm, void *arg)
{
    (void)arg;
    struct rig rig = rig_open(comm);
    char *own_model = new_pattern(BIG, sley_comm_rank(comm));
    sley_tensor here[PIECES];
    sley_tensor there[PIECES];
    int peers[PIECES];
    for (sley_mover mover = SLEY_MOVER_AUTO; mover <= SLEY_MOVER_ENGINE; mover++) {
        char *model = new_pattern(BIG, 99);
        memcpy(rig.local, model, BIG);
        for (int i = 0; i < PIECES; i++) {
            int64_t bytes = i % 7 == 0 ? 0 : i % 11 == 0 ? PIECE / 2 : PIECE;
            here[i] = sley_vector(rig.local + i * PIECE, SLEY_U8, bytes);
            there[i] = sley_vector(rig.own + i * PIECE, SLEY_U8, bytes);
            peers[i] = i / 5 % 2 ? sley_comm_rank(comm) : next_rank(comm);
            memcpy(model + i * PIECE, (i / 5 % 2 ? own_model : rig.remote) + i * PIECE, bytes);
        }
        sley_request request;
        CHECK_OK(sley_get_batch(rig.window, &request, here, there, peers, PIECES, mover));
        CHECK_OK(sley_request_wait(comm, request, SLEY_TIMEOUT_DEFAULT));
        CHECK(memcmp(rig.local, model, BIG) == 0);
        free(model);
    }
    barrier(comm);

    for (int i = 0; i < PIECES; i++) {
        here[i] = sley_vector(own_model + i * PIECE, SLEY_U8, PIECE);
        there[i] = sley_vector(rig.own + (PIECES - 1 - i) * PIECE, SLEY_U8, PIECE);
        peers[i] = previous_rank(comm);
    }
    sley_request request;
    CHECK_OK(sley_put_batch(rig.window, &request, there, here, peers, PIECES, SLEY_MOVER_ENGINE));
    poll_until_complete(comm, request);
    barrier(comm);
    for (int i = 0; i < PIECES; i++)
        CHECK(memcmp(there[i].data, rig.remote + i * PIECE, PIECE) == 0);
    CHECK_OK(sley_put_batch(rig.window, &request, NULL, NULL, NULL, 0, SLEY_MOVER_ENGINE));
    CHECK_OK(sley_request_test(comm, request));
    free(own_model);
    rig_close(&rig);
}
RANK_TEST(batches_match_their_transfers, run_threads, 3, batches)

static void destroy_window_early(sley_comm *comm, void *arg)
{
    (void)arg;
    struct rig rig = rig_open(comm);
    sley_request request = start_get(&rig, 0, BIG, SLEY_MOVER_ENGINE);
    CHECK_OK(sley_window_destroy(rig.window));
    CHECK(memcmp(rig.local, rig.remote, BIG) == 0);
    CHECK_OK(sley_request_test(comm, request));
    CHECK_OK(sley_request_wait(comm, request, 1));
    rig_close(&rig);
}
RANK_TEST(destroying_a_window_completes_its_requests, run_threads, 2, destroy_window_early)

static void requests_outlive_their_communicator(void **state)
{
    (void)state;
    sley_request stale = {0};
    for (int i = 0; i < 3; i++) {
        sley_comm *comm = NULL;
        CHECK_OK(sley_comm_init_all(&comm, 1, NULL));
        CHECK_OK(sley_request_test(comm, (sley_request){0}));
        struct rig rig = rig_open(comm);
        CHECK(i == 0 || sley_request_test(comm, stale) == SLEY_EINVAL);
        sley_request request = start_get(&rig, 0, BIG, SLEY_MOVER_ENGINE);
        if (i > 0)
            CHECK_FAILS(sley_request_wait(comm, stale, 0), SLEY_EINVAL, "not made on this");
        stale = request;
        sley_comm_destroy(comm);
        assert_memory_equal(rig.local, rig.remote, BIG);
        rig_close(&rig);
    }
}

static void walks_and_gates_outlive_their_window(void **state)
{
    (void)state;
    sley_comm *comm = NULL;
    CHECK_OK(sley_comm_init_all(&comm, 1, NULL));
    struct rig rig = rig_open(comm);
    sley_tensor src = sley_vector(rig.own, SLEY_U8, BIG);
    sley_tensor ping = sley_vector(rig.local, SLEY_U8, BIG / 4);
    sley_tensor pong = sley_vector(rig.local + BIG / 4, SLEY_U8, BIG / 4);
    sley_walk *walk = NULL;
    sley_gate *gate = NULL;
    sley_tile tile;
    memset(rig.own, 0, sizeof(int64_t));
    CHECK_OK(sley_gate_create(&gate, rig.window, (int64_t *)rig.own, 1));
    CHECK_OK(sley_walk_get(&walk, rig.window, &ping, &pong, &src, 0, SLEY_MOVER_ENGINE));
    CHECK(sley_walk_next(walk, &tile));
    sley_comm_destroy(comm);
    CHECK(!sley_walk_next(walk, &tile));
    CHECK_FAILS(sley_walk_end(walk), SLEY_EINVAL, "destroyed");
    CHECK_FAILS(sley_gate_pass(gate, 0), SLEY_EINVAL, "destroyed");
    CHECK_FAILS(sley_get(rig.window, &src, &src, 0, NULL), SLEY_EINVAL, "destroyed");
    sley_gate_destroy(gate);
    rig_close(&rig);
}

static double cpu_seconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static void go_idle(sley_comm *comm, void *arg)
{
    (void)arg;
    struct rig rig = rig_open(comm);
    size_t crossover = 0;
    CHECK_OK(sley_engine_crossover(comm, &crossover));
    CHECK(crossover > PIECE);
    start_get(&rig, 0, PIECE, SLEY_MOVER_AUTO);
    CHECK(memcmp(rig.local, rig.remote, PIECE) == 0);
    poll_until_complete(comm, start_get(&rig, 0, BIG, SLEY_MOVER_ENGINE));
    double before = cpu_seconds();
    sleep_seconds(0.3);
    CHECK(cpu_seconds() - before < 0.03);
    rig_close(&rig);
}
RANK_TEST(small_transfers_are_direct_and_an_idle_engine_sleeps, run_threads, 1, go_idle)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_large_transfer_is_shared_with_its_waiter),
        cmocka_unit_test(threads_share_an_engine),
        cmocka_unit_test(batches_match_their_transfers),
        cmocka_unit_test(destroying_a_window_completes_its_requests),
        cmocka_unit_test(requests_outlive_their_communicator),
        cmocka_unit_test(walks_and_gates_outlive_their_window),
        cmocka_unit_test(small_transfers_are_direct_and_an_idle_engine_sleeps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
