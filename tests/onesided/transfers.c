/* Every form of get and put against a naive copy, and atomic adds. */
#include "views.h"

#include <fenv.h>

#define ROUNDS 300

enum form {
    NOW,
    ON_STREAM,
    ASYNC,
    STAGED,
    FORMS
};

struct rig {
    sley_comm *comm;
    sley_window *window;
    sley_stream *stream;
    uint64_t seed;
};

static void transfer_staged(struct rig *rig, bool get, const sley_tensor *dst,
                            const sley_tensor *src, sley_mover mover)
{
    double memory[2][7 * 40];
    int64_t rows = random_between(&rig->seed, 1, 7);
    int64_t cols = random_between(&rig->seed, 1, 40);
    sley_tensor ping = sley_matrix(memory[0], dst->dtype, rows, cols);
    sley_tensor pong = sley_transposed(sley_matrix(memory[1], dst->dtype, cols, rows));
    CHECK_OK((get ? sley_get_staged : sley_put_staged)(
        rig->window, dst, src, &ping, random_between(&rig->seed, 0, 1) ? &pong : NULL,
        next_rank(rig->comm), mover));
}

static void transfer(struct rig *rig, bool get, const sley_tensor *dst, const sley_tensor *src)
{
    int peer = next_rank(rig->comm);
    enum form form = (enum form)random_between(&rig->seed, 0, FORMS - 1);
    sley_mover mover = (sley_mover)random_between(&rig->seed, SLEY_MOVER_AUTO, SLEY_MOVER_ENGINE);
    if (form == STAGED) {
        transfer_staged(rig, get, dst, src, mover);
    } else if (form == ASYNC) {
        sley_request request;
        CHECK_OK(
            (get ? sley_get_async : sley_put_async)(rig->window, &request, dst, src, peer, mover));
        CHECK_OK(sley_request_wait(rig->comm, request, SLEY_TIMEOUT_DEFAULT));
    } else {
        sley_stream *stream = form == ON_STREAM ? rig->stream : NULL;
        CHECK_OK((get ? sley_get : sley_put)(rig->window, dst, src, peer, stream));
        CHECK_OK(sley_stream_wait(rig->stream, SLEY_TIMEOUT_NEVER));
    }
}

/* Each rank keeps a model of the side that it writes. All of that is compared, so a stray byte
 * shows too. */
static void check_random_transfers(sley_comm *comm, bool get)
{
    struct rig rig = {comm, patterned_window(comm, ARENA_BYTES), .seed = sley_comm_rank(comm) + 7};
    CHECK_OK(sley_stream_create(&rig.stream, NULL));
    char *own = own_copy(comm, rig.window);
    char *local = new_pattern(ARENA_BYTES, 100);
    char *local_model = new_pattern(ARENA_BYTES, 100);
    char *remote_model = new_pattern(ARENA_BYTES, next_rank(comm));
    for (int round = 0; round < ROUNDS; round++) {
        sley_tensor shape = random_shape(&rig.seed);
        sley_tensor here = random_view(&rig.seed, shape, local);
        sley_tensor there = random_view(&rig.seed, shape, own);
        if (shape.ndim > 0 && round % 10 == 0)
            (get ? &there : &here)->stride[0] = 0;
        sley_tensor here_model = rebased(here, local, local_model);
        sley_tensor there_model = rebased(there, own, remote_model);
        transfer(&rig, get, get ? &here : &there, get ? &there : &here);
        naive_copy(get ? &here_model : &there_model, get ? &there_model : &here_model);
        CHECK_OK(sley_fence(rig.window, NULL));
    }
    CHECK(memcmp(local, local_model, ARENA_BYTES) == 0);
    CHECK_OK(sley_flush(rig.window, NULL));
    sley_tensor dst = sley_vector(local, SLEY_U8, ARENA_BYTES);
    sley_tensor src = sley_vector(own, SLEY_U8, ARENA_BYTES);
    CHECK_OK(sley_get(rig.window, &dst, &src, next_rank(comm), NULL));
    CHECK(memcmp(local, remote_model, ARENA_BYTES) == 0);
    sley_stream_destroy(rig.stream);
    CHECK_OK(sley_window_destroy(rig.window));
    free(local);
    free(local_model);
    free(remote_model);
}

static void random_gets(sley_comm *comm, void *arg)
{
    (void)arg;
    check_random_transfers(comm, true);
}
RANK_TEST(gets_match_a_naive_copy, run_threads, 3, random_gets)

static void random_puts(sley_comm *comm, void *arg)
{
    (void)arg;
    check_random_transfers(comm, false);
}
RANK_TEST(puts_match_a_naive_copy, run_threads, 3, random_puts)
RANK_TEST(a_rank_may_be_its_own_peer, run_threads, 1, random_puts)

/* Short rows have loops of their own. The last row ends at a guard page. */
static void every_row_length(sley_comm *comm, void *arg)
{
    (void)arg;
    sley_window *window = patterned_window(comm, ARENA_BYTES);
    char *own = own_copy(comm, window);
    for (int64_t length = 1; length < 1100; length += 1 + length / 200) {
        int64_t rows = length % 3 ? 3 : 40;
        char *local = guarded_alloc(rows * length);
        sley_tensor dst = sley_matrix(local, SLEY_U8, rows, length);
        sley_tensor src = sley_matrix(own + length % 64, SLEY_U8, rows, length);
        src.stride[0] = length + 5;
        CHECK_OK(sley_get(window, &dst, &src, 0, NULL));
        for (int64_t i = 0; i < rows; i++)
            CHECK(memcmp(local + i * length, element_at(&src, i * length), length) == 0);
        guarded_free(local, rows * length);
    }
}
RANK_TEST(rows_of_every_length_are_copied_exactly, run_threads, 1, every_row_length)

/* A copy this long bypasses the cache. */
static void long_copies(sley_comm *comm, void *arg)
{
    (void)arg;
    const int64_t rows = 90000;
    const int64_t cols = 192;
    sley_window *window = patterned_window(comm, rows * 256);
    char *own = own_copy(comm, window);
    char *local = aligned_alloc(64, (rows + 1) * cols);
    CHECK(local);
    for (int64_t shift = 0; shift <= 16; shift += 8) {
        sley_tensor dst = sley_matrix(local + shift, SLEY_U8, rows, cols);
        sley_tensor src = sley_matrix(own + shift, SLEY_U8, rows, cols);
        src.stride[0] = 256;
        CHECK_OK(sley_get(window, &dst, &src, 0, NULL));
        for (int64_t i = 0; i < rows; i++)
            CHECK(memcmp(local + shift + i * cols, own + shift + i * 256, cols) == 0);

        int64_t bytes = rows * cols - 3 * shift;
        dst = sley_vector(local + shift / 2, SLEY_U8, bytes);
        src = sley_vector(own + 1, SLEY_U8, bytes);
        char *end = (char *)dst.data + bytes;
        *end = (char)~own[1 + bytes];
        CHECK_OK(sley_get(window, &dst, &src, 0, NULL));
        CHECK(memcmp(dst.data, src.data, bytes) == 0 && *end != own[1 + bytes]);
    }
    free(local);
}
RANK_TEST(long_copies_are_exact, run_threads, 1, long_copies)

#define ADDS 20
#define ADDED 2101 /* the wider types span two locks */
#define ADDERS 3

static void set_number(void *data, sley_dtype dtype, int64_t index, int64_t value)
{
    size_t size = sley_dtype_size(dtype);
    if (dtype <= SLEY_F64)
        store_real(data, dtype, index, (double)value);
    else
        memcpy((char *)data + index * size, &value, size);
}

struct adding {
    sley_window *window;
    sley_tensor dst, src;
};

static void add_often(int thread, void *arg)
{
    const struct adding *adding = arg;
    /* One thread goes element by element, in reverse. */
    sley_tensor dst = adding->dst;
    sley_tensor src = adding->src;
    if (thread == 0) {
        dst.data = element_at(&dst, ADDED - 1);
        dst.stride[0] = -1;
    }
    for (int i = 0; i < (thread == 0 ? 2 : ADDS); i++)
        CHECK_OK(sley_put_add(adding->window, &dst, &src, 0, NULL));
}

/* The totals are whole numbers that every type holds exactly. The range is not aligned to a
 * vector, and its neighbours must stay zero. */
static void contend(sley_comm *comm, void *arg)
{
    (void)arg;
    int64_t total = sley_comm_size(comm) * (2 + (ADDERS - 1) * ADDS);
    for (sley_dtype dtype = SLEY_F32; dtype <= SLEY_U64; dtype++) {
        size_t size = sley_dtype_size(dtype);
        int64_t ones[ADDED];
        int64_t expected[ADDED + 2] = {0};
        for (int i = 0; i < ADDED; i++) {
            set_number(ones, dtype, i, 1);
            set_number(expected, dtype, 1 + i, total);
        }
        sley_window *window = zeroed_window(comm, sizeof expected);
        char *own = own_copy(comm, window);
        struct adding adding = {window, sley_vector(own + size, dtype, ADDED),
                                sley_vector(ones, dtype, ADDED)};
        run_team(ADDERS, add_often, &adding);
        barrier(comm);
        CHECK(sley_comm_rank(comm) != 0 || memcmp(own, expected, sizeof expected) == 0);
        CHECK_OK(sley_window_destroy(window));
    }
}
RANK_TEST(concurrent_adds_lose_no_update, run_threads, 3, contend)

static void add_reals(sley_comm *comm, void *arg)
{
    (void)arg;
    sley_window *window = zeroed_window(comm, ADDED * sizeof(float));
    void *own = own_copy(comm, window);
    uint64_t seed = 5;
    for (sley_dtype dtype = SLEY_F32; dtype <= SLEY_BF16; dtype++) {
        float addends[ADDED];
        float expected[ADDED];
        for (int i = 0; i < ADDED; i++) {
            store_real(own, dtype, i, random_real(&seed));
            store_real(addends, dtype, i, random_real(&seed));
            store_real(expected, dtype, i, load_real(own, dtype, i) + load_real(addends, dtype, i));
        }
        barrier(comm);
        sley_tensor dst = sley_vector(own, dtype, ADDED);
        sley_tensor src = sley_vector(addends, dtype, ADDED);
        fesetround(FE_UPWARD);
        CHECK_OK(sley_put_add(window, &dst, &src, next_rank(comm), NULL));
        fesetround(FE_TONEAREST);
        barrier(comm);
        CHECK(memcmp(own, expected, ADDED * sley_dtype_size(dtype)) == 0);
    }
}
RANK_TEST(adds_round_to_nearest_in_any_mode, run_threads, 2, add_reals)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gets_match_a_naive_copy),
        cmocka_unit_test(puts_match_a_naive_copy),
        cmocka_unit_test(a_rank_may_be_its_own_peer),
        cmocka_unit_test(rows_of_every_length_are_copied_exactly),
        cmocka_unit_test(long_copies_are_exact),
        cmocka_unit_test(concurrent_adds_lose_no_update),
        cmocka_unit_test(adds_round_to_nearest_in_any_mode),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
