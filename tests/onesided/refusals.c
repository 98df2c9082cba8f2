/* Windows, and the bad arguments that every call refuses before any byte moves. */
#include "views.h"

#define BYTES 1024
#define REFUSED(call, text) CHECK_FAILS(call, SLEY_EINVAL, text)

static void make_windows(sley_comm *comm, void *arg)
{
    (void)arg;
    static const size_t sizes[] = {0, 1, 65536, 200001};
    sley_window *windows[COUNT(sizes)];
    bool direct = strcmp(sley_comm_transport(comm, next_rank(comm)), "shm") == 0;
    for (size_t i = 0; i < COUNT(sizes); i++) {
        windows[i] = zeroed_window(comm, sizes[i]);
        char *own = own_copy(comm, windows[i]);
        CHECK(sley_window_bytes(windows[i]) == sizes[i] && own && (uintptr_t)own % 4096 == 0);
        for (size_t j = 0; j < sizes[i]; j++)
            CHECK(own[j] == 0);
        memset(own, 1 + sley_comm_rank(comm), sizes[i]);
        barrier(comm);
        const char *peer = sley_window_data(windows[i], next_rank(comm));
        CHECK((peer != NULL) == direct);
        CHECK(!peer || sizes[i] == 0 || peer[sizes[i] - 1] == 1 + next_rank(comm));
        CHECK(!sley_window_data(windows[i], -1) && !sley_window_data(windows[i], 3));
    }
    CHECK_OK(sley_window_destroy(windows[2]));
    CHECK_OK(sley_window_destroy(windows[0]));
    CHECK_OK(sley_window_destroy(NULL));
    CHECK(((char *)own_copy(comm, windows[3]))[0] == 1 + sley_comm_rank(comm));

    sley_window *window = NULL;
    sley_window_options on_gpu = {sizeof on_gpu, SLEY_MEMORY_CUDA};
    CHECK(sley_window_create(&window, comm, 8, &on_gpu) == SLEY_EUNSUPPORTED);
    REFUSED(sley_window_create(&window, comm, SIZE_MAX, NULL), "limit");
    REFUSED(sley_window_create(NULL, comm, 8, NULL), "null");
    CHECK_OK(sley_barrier_among(comm, (int[]){0, 1, 2}, 3, 0, NULL));
    CHECK(sley_window_create(&window, comm, 8 + sley_comm_rank(comm), NULL) == SLEY_EMISMATCH);
    CHECK(!window);
}
RANK_TEST(windows_are_zeroed_and_agreed_on, run_threads, 3, make_windows)

static void ask_too_much(sley_comm *comm, void *arg)
{
    (void)arg;
    sley_window *window = NULL;
    CHECK_FAILS(sley_window_create(&window, comm, (size_t)1 << 45, NULL), SLEY_ENOMEM, "bytes");
}
RANK_TEST(all_ranks_learn_that_memory_ran_out, run_threads, 2, ask_too_much)

static void destroy_late(sley_comm *comm, void *arg)
{
    (void)arg;
    sley_window *window = zeroed_window(comm, BYTES);
    CHECK_OK(sley_comm_finalize(comm));
    REFUSED(sley_window_destroy(window), "finalized");
    CHECK(sley_window_bytes(window) == 0);
}
RANK_TEST(a_window_is_gone_whatever_its_destroy_returns, run_threads, 2, destroy_late)

struct rig {
    sley_window *window;
    char *own;
    sley_tensor local, remote; /* 4 x 8 floats */
};

/* `bad` in place of the remote view, in every call that takes one. */
static void refuse_remote(const struct rig *rig, sley_tensor bad, int peer, const char *text)
{
    sley_window *w = rig->window;
    const sley_tensor *local = &rig->local;
    float memory[8] = {0};
    sley_tensor ping = sley_vector(memory, SLEY_F32, 8);
    sley_request request;
    REFUSED(sley_get(w, local, &bad, peer, NULL), text);
    REFUSED(sley_put(w, &bad, local, peer, NULL), text);
    REFUSED(sley_put_add(w, &bad, local, peer, NULL), text);
    REFUSED(sley_put_signal(w, &bad, local, (int64_t *)rig->own, SLEY_SIGNAL_ADD, 1, peer, NULL),
            text);
    REFUSED(sley_get_async(w, &request, local, &bad, peer, SLEY_MOVER_ENGINE), text);
    REFUSED(sley_put_staged(w, &bad, local, &ping, NULL, peer, SLEY_MOVER_AUTO), text);
    REFUSED(sley_put_batch(w, &request, (sley_tensor[]){rig->remote, bad},
                           (sley_tensor[]){*local, *local}, (int[]){1, peer}, 2, SLEY_MOVER_DIRECT),
            "transfer 1: ");
    REFUSED(sley_window_reduce(w, local, &bad, SLEY_SUM, (int[]){0, peer}, 2, NULL), text);
    REFUSED(sley_window_broadcast(w, &bad, local, (int[]){0, peer}, 2, NULL), text);
}

static void refuse_views(const struct rig *rig)
{
    char *own = rig->own;
    refuse_remote(rig, rig->remote, 2, "ranks are 0 to 1");
    refuse_remote(rig, rig->remote, -1, "ranks are 0 to 1");
    refuse_remote(rig, sley_matrix(own, SLEY_I32, 4, 8), 1, "int32");
    refuse_remote(rig, sley_matrix(own, SLEY_F32, 8, 4), 1, "in dimension 0");
    refuse_remote(rig, sley_vector(own, SLEY_F32, 32), 1, "dimensions");
    refuse_remote(rig, sley_matrix(own + BYTES - 124, SLEY_F32, 4, 8), 1, "900 to 1028 of 1024");
    refuse_remote(rig, sley_matrix(NULL, SLEY_F32, 4, 8), 1, "null");
    refuse_remote(rig, sley_matrix(own, SLEY_F32, INT64_MAX, 8), 1, "2^56");
    refuse_remote(rig, rig->local, 1, "own copy");
    sley_tensor bad = rig->remote;
    bad.stride[0] = -8;
    refuse_remote(rig, bad, 1, "bytes -96 to 32");

    bad.stride[0] = 4;
    REFUSED(sley_put(rig->window, &bad, &rig->local, 1, NULL), "elements overlap");
    bad = sley_matrix(own + 2, SLEY_F32, 4, 8);
    REFUSED(sley_put_add(rig->window, &bad, &rig->local, 1, NULL), "misaligned");
    REFUSED(sley_get(rig->window, &bad, &rig->remote, 0, NULL), "dst overlaps src");
    REFUSED(sley_put_add(rig->window, &rig->remote, &rig->remote, 0, NULL), "dst overlaps src");
    REFUSED(sley_get(NULL, &rig->local, &rig->remote, 1, NULL), "window is null");
    REFUSED(sley_get(rig->window, NULL, &rig->remote, 1, NULL), "dst is null");
    REFUSED(sley_get_async(rig->window, &(sley_request){0}, &rig->local, &rig->remote, 1, 3),
            "mover");
    REFUSED(sley_get_batch(rig->window, &(sley_request){0}, NULL, NULL, NULL, -1, 0), "count");
    REFUSED(sley_window_broadcast(rig->window, &rig->remote, &rig->local, (int[]){1, 1}, 2, NULL),
            "twice");
    REFUSED(sley_window_reduce(rig->window, &rig->local, &rig->remote, SLEY_AVG, NULL, 0, NULL),
            "takes sum, prod, min or max");
    bad = rig->local;
    bad.memory = SLEY_MEMORY_CUDA;
    CHECK(sley_get(rig->window, &bad, &rig->remote, 1, NULL) == SLEY_EUNSUPPORTED);
}

static void refuse_pong(const struct rig *rig, const sley_tensor *ping, sley_tensor pong,
                        const char *text)
{
    sley_walk *walk = NULL;
    REFUSED(sley_walk_get(&walk, rig->window, ping, &pong, &rig->remote, 0, 0), text);
    REFUSED(sley_walk_put(&walk, rig->window, &rig->remote, ping, &pong, 0, 0), text);
    REFUSED(sley_get_staged(rig->window, &rig->local, &rig->remote, ping, &pong, 0, 0), text);
    CHECK(!walk);
}

static void refuse_tiles(const struct rig *rig)
{
    float memory[16] = {0};
    sley_tensor ping = sley_matrix(memory, SLEY_F32, 2, 4);
    refuse_pong(rig, &ping, sley_matrix(memory + 7, SLEY_F32, 2, 4), "ping overlaps pong");
    refuse_pong(rig, &ping, sley_matrix(memory + 8, SLEY_F32, 4, 2), "pong is 4 x 2");
    refuse_pong(rig, &ping, sley_matrix(memory + 8, SLEY_F16, 2, 4), "pong is fp16");
    refuse_pong(rig, &ping, sley_matrix(memory + 8, SLEY_F32, 0, 4), "pong is empty");
    refuse_pong(rig, &ping, sley_matrix(rig->own, SLEY_F32, 2, 4), "overlaps the remote");
    sley_walk *walk = NULL;
    CHECK_OK(sley_walk_put(&walk, rig->window, &rig->remote, &ping, NULL, 1, 0));
    CHECK(!sley_walk_next(walk, NULL));
    REFUSED(sley_walk_end(walk), "tile is null");
    REFUSED(sley_get_staged(rig->window, &rig->local, &rig->remote, &rig->local, NULL, 1, 0),
            "ping overlaps dst");
}

static void refuse_signals(const struct rig *rig)
{
    sley_window *w = rig->window;
    int64_t *good = (int64_t *)rig->own;
    int64_t *end = good + BYTES / 8;
    sley_gate *gate = NULL;
    REFUSED(sley_signal(w, (void *)(rig->own + 4), SLEY_SIGNAL_SET, 1, 1, NULL), "misaligned");
    REFUSED(sley_signal(w, end, SLEY_SIGNAL_SET, 1, 1, NULL), "outside the window");
    REFUSED(sley_signal(w, NULL, SLEY_SIGNAL_SET, 1, 1, NULL), "null");
    REFUSED(sley_signal(w, good, 2, 1, 1, NULL), "op");
    REFUSED(sley_signal(w, good, SLEY_SIGNAL_SET, 1, 2, NULL), "peer is 2");
    REFUSED(sley_put_signal(w, &rig->remote, &rig->local, end, SLEY_SIGNAL_SET, 1, 1, NULL),
            "outside");
    REFUSED(sley_signal_wait(w, good, 6, 0, 1, 0, NULL), "compare");
    REFUSED(sley_signal_wait(w, good, SLEY_NE, 0, SLEY_NO_RANK, 0, NULL), "from is -2");
    REFUSED(sley_signal_wait(w, good, SLEY_NE, 0, 1, -2, NULL), "timeout");
    REFUSED(sley_signal_test_all(w, &rig->remote, SLEY_NE, 0, NULL), "must be int64");
    sley_tensor two = sley_vector(good, SLEY_I64, 2);
    REFUSED(sley_signal_test_all(w, &two, SLEY_NE, 0, (int[]){0, 2}), "from[1] is 2");
    REFUSED(sley_gate_create(&gate, w, end - 1, 1), "outside the window");
    REFUSED(sley_gate_create(&gate, w, good, 0), "threads");
}

static void refuse(sley_comm *comm, void *arg)
{
    (void)arg;
    sley_window *window = patterned_window(comm, BYTES);
    char *own = own_copy(comm, window);
    char *local = new_pattern(BYTES, 9);
    struct rig rig = {window, own, sley_matrix(local, SLEY_F32, 4, 8),
                      sley_matrix(own, SLEY_F32, 4, 8)};
    if (sley_comm_rank(comm) == 0) {
        refuse_views(&rig);
        refuse_tiles(&rig);
        refuse_signals(&rig);
    }
    barrier(comm);
    char expected[BYTES];
    fill_pattern(expected, BYTES, sley_comm_rank(comm));
    CHECK(memcmp(own, expected, BYTES) == 0);
    fill_pattern(expected, BYTES, 9);
    CHECK(memcmp(local, expected, BYTES) == 0);
    free(local);
}
RANK_TEST(bad_arguments_move_nothing, run_threads, 2, refuse)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(windows_are_zeroed_and_agreed_on),
        cmocka_unit_test(all_ranks_learn_that_memory_ran_out),
        cmocka_unit_test(a_window_is_gone_whatever_its_destroy_returns),
        cmocka_unit_test(bad_arguments_move_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
