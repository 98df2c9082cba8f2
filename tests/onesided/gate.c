/* Gates, and the ready queue: the two ways in which a rank's threads work with one that signals. */
#include "views.h"

#include <stdatomic.h>

#define RANKS 3
#define ROUNDS 60
#define BRIEF_US 30000

struct board {
    int64_t signals[RANKS];
    int64_t notes[2][RANKS][RANKS]; /* by the round's parity, rank and thread */
};

struct meeting {
    sley_comm *comm;
    sley_window *window;
    struct board *board;
    sley_gate *gate;
};

static struct meeting meeting_open(sley_comm *comm, int threads)
{
    struct meeting meeting = {comm, zeroed_window(comm, sizeof(struct board)), NULL, NULL};
    meeting.board = own_copy(comm, meeting.window);
    CHECK_OK(sley_gate_create(&meeting.gate, meeting.window, meeting.board->signals, threads));
    return meeting;
}

/* Rank r has r + 1 threads. Each leaves a note with rank 0, and every thread reads them all. */
static void swap_notes(int thread, void *arg)
{
    const struct meeting *m = arg;
    for (int64_t round = 1; round <= ROUNDS; round++) {
        int64_t(*notes)[RANKS] = m->board->notes[round % 2];
        sley_tensor dst = sley_vector(&notes[sley_comm_rank(m->comm)][thread], SLEY_I64, 1);
        sley_tensor src = sley_vector(&round, SLEY_I64, 1);
        CHECK_OK(sley_put(m->window, &dst, &src, 0, NULL));
        CHECK_OK(sley_gate_pass(m->gate, SLEY_TIMEOUT_DEFAULT));
        int64_t seen[RANKS][RANKS] = {0};
        dst = sley_matrix(seen, SLEY_I64, RANKS, RANKS);
        src = sley_matrix(notes, SLEY_I64, RANKS, RANKS);
        CHECK_OK(sley_get(m->window, &dst, &src, 0, NULL));
        for (int i = 0; i < RANKS * RANKS; i++)
            CHECK(seen[i / RANKS][i % RANKS] == (i % RANKS <= i / RANKS ? round : 0));
    }
}

static void meet(sley_comm *comm, void *arg)
{
    (void)arg;
    struct meeting meeting = meeting_open(comm, sley_comm_rank(comm) + 1);
    run_team(sley_comm_rank(comm) + 1, swap_notes, &meeting);
    sley_gate_destroy(meeting.gate);
    /* A second gate on the same signals would stand open for as many rounds. */
    CHECK_FAILS(sley_gate_create(&meeting.gate, meeting.window, meeting.board->signals, 1),
                SLEY_EINVAL, "is 60; a new gate needs signals that start at zero");
    CHECK_OK(sley_window_destroy(meeting.window));
}
RANK_TEST(a_gate_publishes_the_puts_of_every_thread, run_threads, RANKS, meet)

static void time_out(int thread, void *arg)
{
    (void)thread;
    const struct meeting *m = arg;
    /* Rank 0's threads must both have arrived before one of them gives up. */
    static atomic_int started;
    bool whole = sley_comm_rank(m->comm) == 0;
    atomic_fetch_add(&started, 1);
    AWAIT(atomic_load(&started) == 4);
    for (int i = 0; i < 2; i++) {
        CHECK_FAILS(sley_gate_pass(m->gate, whole ? 40 * BRIEF_US : BRIEF_US), SLEY_ETIMEDOUT,
                    whole ? "for a signal from rank 1" : "of the 3 threads of rank 1");
        CHECK(error_blames(1, 1));
    }
}

static void lack_a_thread(sley_comm *comm, void *arg)
{
    (void)arg;
    struct meeting meeting = meeting_open(comm, 2 + sley_comm_rank(comm));
    run_team(2, time_out, &meeting);
    sley_gate_destroy(meeting.gate);
    CHECK_OK(sley_window_destroy(meeting.window));
}
RANK_TEST(every_thread_learns_who_is_missing, run_threads, 2, lack_a_thread)

#define PUSHERS 3
#define TILES 2000

struct workshop {
    sley_ready_queue *queue;
    int64_t results[PUSHERS * TILES];
};

static void take_tiles(struct workshop *shop)
{
    int64_t expected[PUSHERS] = {0};
    for (int i = 0; i < PUSHERS * TILES; i++) {
        int64_t tile = -1;
        sley_status st = sley_ready_test(shop->queue, &tile);
        CHECK_OK(st == SLEY_EPENDING ? sley_ready_wait(shop->queue, &tile, 0) : st);
        CHECK(tile % TILES == expected[tile / TILES]++);
        CHECK(shop->results[tile] == 3 * tile + 1);
    }
}

static void work(int thread, void *arg)
{
    struct workshop *shop = arg;
    if (thread == PUSHERS) {
        take_tiles(shop);
        return;
    }
    for (int64_t tile = thread * TILES; tile < (thread + 1) * TILES; tile++) {
        shop->results[tile] = 3 * tile + 1;
        while (sley_ready_push(shop->queue, tile) == SLEY_EPENDING)
            sleep_seconds(1e-4);
    }
}

static void queue_tiles(sley_comm *comm, void *arg)
{
    (void)arg;
    static struct workshop shop;
    CHECK_OK(sley_ready_create(&shop.queue, comm, 333));
    run_team(PUSHERS + 1, work, &shop);
    sley_ready_destroy(shop.queue);
}
RANK_TEST(each_tile_arrives_once_with_its_data, run_threads, 1, queue_tiles)

static void fill_and_empty(sley_comm *comm, void *arg)
{
    (void)arg;
    sley_ready_queue *queue = NULL;
    CHECK_FAILS(sley_ready_create(&queue, comm, 0), SLEY_EINVAL, "capacity");
    CHECK_FAILS(sley_ready_create(&queue, comm, SLEY_MAX_READY + 1), SLEY_EINVAL, "capacity");
    CHECK_OK(sley_ready_create(&queue, comm, 1));
    for (int64_t lap = 0; lap < 3; lap++) {
        int64_t tile = 99;
        CHECK_FAILS(sley_ready_test(queue, &tile), SLEY_EPENDING, "empty");
        CHECK(sley_ready_wait(queue, &tile, 1000) == SLEY_ETIMEDOUT && tile == 99);
        CHECK_OK(sley_ready_push(queue, -lap));
        CHECK_FAILS(sley_ready_push(queue, 7), SLEY_EPENDING, "full");
        CHECK(sley_ready_test(queue, &tile) == SLEY_OK && tile == -lap);
    }
    sley_ready_destroy(queue);
}
RANK_TEST(a_queue_says_when_it_is_full_or_empty, run_threads, 1, fill_and_empty)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_gate_publishes_the_puts_of_every_thread),
        cmocka_unit_test(every_thread_learns_who_is_missing),
        cmocka_unit_test(each_tile_arrives_once_with_its_data),
        cmocka_unit_test(a_queue_says_when_it_is_full_or_empty),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
