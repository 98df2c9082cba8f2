/* Tile walks and rooted operations, against element-by-element references. */
#include "views.h"

#include <math.h>

#define ROUNDS 150
#define MOST_ROWS 5
#define MOST_COLS 33

/* The row-major number, in `whole`, of element `i` of a tile. */
static int64_t place_in(const sley_tensor *whole, const sley_tile *tile, int64_t i)
{
    int64_t place = 0;
    for (int d = 0; d < whole->ndim; d++) {
        int64_t at = tile->origin[d];
        at += d == whole->ndim - 1 ? i % tile->view.shape[1] : 0;
        at += d == whole->ndim - 2 ? i / tile->view.shape[1] : 0;
        CHECK(at < whole->shape[d]);
        place = place * whole->shape[d] + at;
    }
    return place;
}

/* Compare each tile with `model`, or fill it from there. The tiles must cover it once, in order. */
static void follow(sley_walk *walk, bool get, const sley_tensor *model)
{
    size_t size = sley_dtype_size(model->dtype);
    char *seen = calloc(element_count(model) + 1, 1);
    CHECK(seen);
    int64_t number = 0;
    int64_t covered = 0;
    int64_t last = -1;
    sley_tile tile;
    while (sley_walk_next(walk, &tile)) {
        CHECK(tile.number == number++ && tile.view.ndim == 2);
        CHECK(place_in(model, &tile, 0) > last);
        last = place_in(model, &tile, 0);
        for (int64_t i = 0; i < element_count(&tile.view); i++, covered++) {
            int64_t place = place_in(model, &tile, i);
            CHECK(!seen[place]++);
            if (get)
                CHECK(memcmp(element_at(&tile.view, i), element_at(model, place), size) == 0);
            else
                memcpy(element_at(&tile.view, i), element_at(model, place), size);
        }
    }
    CHECK(covered == element_count(model) && !sley_walk_next(walk, &tile));
    CHECK_OK(sley_walk_end(walk));
    free(seen);
}

/* Put new values through one walk, and get them back through another. */
static void random_walks(sley_comm *comm, void *arg)
{
    (void)arg;
    sley_window *window = zeroed_window(comm, ARENA_BYTES);
    char *values = new_pattern(ARENA_BYTES, 1);
    uint64_t seed = 11 + sley_comm_rank(comm);
    for (int round = 0; round < ROUNDS; round++) {
        sley_tensor shape = random_shape(&seed);
        sley_tensor remote = random_view(&seed, shape, own_copy(comm, window));
        sley_tensor model = random_view(&seed, shape, values);
        for (int get = 0; get < 2; get++) {
            double memory[2][MOST_ROWS * MOST_COLS];
            sley_tensor ping =
                sley_matrix(memory[0], shape.dtype, random_between(&seed, 1, MOST_ROWS),
                            random_between(&seed, 1, MOST_COLS));
            sley_tensor second = rebased(ping, (char *)memory[0], (char *)memory[1]);
            const sley_tensor *pong = random_between(&seed, 0, 2) ? &second : NULL;
            sley_mover mover = (sley_mover)random_between(&seed, 0, SLEY_MOVER_ENGINE);
            sley_walk *walk = NULL;
            CHECK_OK(
                get ? sley_walk_get(&walk, window, &ping, pong, &remote, next_rank(comm), mover)
                    : sley_walk_put(&walk, window, &remote, &ping, pong, next_rank(comm), mover));
            follow(walk, get, &model);
            CHECK_OK(sley_flush(window, NULL));
        }
    }
    free(values);
    CHECK_OK(sley_window_destroy(window));
}
RANK_TEST(walks_cover_a_tensor_once_and_in_order, run_threads, 2, random_walks)

static void end_early(sley_comm *comm, void *arg)
{
    (void)arg;
    sley_window *window = zeroed_window(comm, 8);
    uint8_t *own = own_copy(comm, window);
    uint8_t memory[2][2] = {{1, 2}, {3, 4}};
    sley_tensor dst = sley_vector(own, SLEY_U8, 8);
    sley_tensor ping = sley_vector(memory[0], SLEY_U8, 2);
    sley_tensor pong = sley_vector(memory[1], SLEY_U8, 2);
    sley_walk *walk = NULL;
    sley_tile tile;
    CHECK_OK(sley_walk_put(&walk, window, &dst, &ping, &pong, 0, SLEY_MOVER_ENGINE));
    CHECK(sley_walk_next(walk, &tile) && tile.view.data == memory[0]);
    CHECK(sley_walk_next(walk, &tile) && tile.view.data == memory[1]);
    CHECK_OK(sley_walk_end(walk));
    CHECK(memcmp(own, (uint8_t[8]){1, 2}, 8) == 0);
}
RANK_TEST(a_tile_that_is_not_given_back_is_not_put, run_threads, 1, end_early)

#define RANKS 5

/* The documented order, in fp32. */
static float tree(const float *values, int count, sley_op op)
{
    if (count == 1)
        return values[0];
    int left = 1;
    while (2 * left < count)
        left *= 2;
    float a = tree(values, left, op);
    float b = tree(values + left, count - left, op);
    return op == SLEY_SUM    ? a + b
           : op == SLEY_PROD ? a * b
           : op == SLEY_MIN  ? fminf(a, b)
                             : fmaxf(a, b);
}

static double contribution(int rank, int64_t index)
{
    uint64_t seed = index * RANKS + rank;
    return random_real(&seed);
}

static void check_reduced(const sley_tensor *dst, const int *ranks, int count, sley_op op)
{
    for (int64_t i = 0; i < element_count(dst); i++) {
        float values[RANKS];
        float rounded;
        for (int r = 0; r < count; r++) {
            store_real(&rounded, dst->dtype, 0, contribution(ranks[r], i));
            values[r] = (float)load_real(&rounded, dst->dtype, 0);
        }
        store_real(&rounded, dst->dtype, 0, tree(values, count, op));
        CHECK(memcmp(element_at(dst, i), &rounded, sley_dtype_size(dst->dtype)) == 0);
    }
}

/* All ranks draw the same views. The first round is longer than the root's inbox. */
static void random_reduces(sley_comm *comm, void *arg)
{
    (void)arg;
    sley_window *window = zeroed_window(comm, ARENA_BYTES);
    sley_stream *stream = NULL;
    CHECK_OK(sley_stream_create(&stream, NULL));
    char *local = new_pattern(ARENA_BYTES, 0);
    uint64_t seed = 3;
    for (int round = 0; round < 40; round++) {
        sley_tensor shape = round ? random_shape(&seed) : sley_vector(NULL, SLEY_F32, 20001);
        shape.dtype = (sley_dtype)(SLEY_F32 + round % 3);
        sley_tensor src = random_view(&seed, shape, own_copy(comm, window));
        sley_tensor dst = round % 7 == 6 ? src : random_view(&seed, shape, local);
        for (int64_t i = 0; i < element_count(&src); i++)
            store_real(element_at(&src, i), src.dtype, 0, contribution(sley_comm_rank(comm), i));
        barrier(comm);
        if (sley_comm_rank(comm) == round % RANKS) {
            sley_op op = (sley_op)(round % 4);
            const int *some = round % 8 > 3 ? (const int[]){4, 0, 3} : NULL;
            CHECK_OK(sley_window_reduce(window, &dst, &src, op, some, some ? 3 : 0,
                                        round % 3 ? NULL : stream));
            CHECK_OK(sley_stream_wait(stream, SLEY_TIMEOUT_NEVER));
            check_reduced(&dst, some ? some : (const int[]){0, 1, 2, 3, 4}, some ? 3 : RANKS, op);
        }
        barrier(comm);
    }
    free(local);
    sley_stream_destroy(stream);
}
RANK_TEST(a_rooted_reduce_keeps_the_one_order, run_threads, RANKS, random_reduces)

static void random_broadcasts(sley_comm *comm, void *arg)
{
    (void)arg;
    int rank = sley_comm_rank(comm);
    sley_window *window = patterned_window(comm, ARENA_BYTES);
    char *own = own_copy(comm, window);
    char *model = new_pattern(ARENA_BYTES, rank);
    char *values = new_pattern(ARENA_BYTES, 50);
    uint64_t seed = 4;
    for (int round = 0; round < 30; round++) {
        sley_tensor shape = round ? random_shape(&seed) : sley_matrix(NULL, SLEY_F64, 30, 701);
        sley_tensor dst = random_view(&seed, shape, own);
        sley_tensor src = random_view(&seed, shape, values);
        const int *some = round % 2 ? (const int[]){2, 0} : NULL;
        bool in_place = round % 4 == 2;
        if (rank == round % 3 && in_place)
            naive_copy(&dst, &src);
        if (rank == round % 3)
            CHECK_OK(sley_window_broadcast(window, &dst, in_place ? &dst : &src, some, some ? 2 : 0,
                                           NULL));
        dst = rebased(dst, own, model);
        if (!some || rank != 1)
            naive_copy(&dst, &src);
        barrier(comm);
    }
    CHECK(memcmp(own, model, ARENA_BYTES) == 0);
    free(model);
    free(values);
}
RANK_TEST(a_rooted_broadcast_reaches_just_its_ranks, run_threads, 3, random_broadcasts)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(walks_cover_a_tensor_once_and_in_order),
        cmocka_unit_test(a_tile_that_is_not_given_back_is_not_put),
        cmocka_unit_test(a_rooted_reduce_keeps_the_one_order),
        cmocka_unit_test(a_rooted_broadcast_reaches_just_its_ranks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
