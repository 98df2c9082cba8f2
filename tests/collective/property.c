/* Seeded random sequences of every operation, type, op, size, algorithm and sub-communicator, with
 * random delays, against the model. An argument, if given, is the seed. With a second, the ranks
 * are placed on pretend hosts in many ways. */
#include "collective/calls.h"
#include "collective/model.h"
#include "support/values.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST_RANKS 16
#define UNTOUCHED 0xa5
#define MARGIN 64 /* bytes on either side of a buffer that must stay so */

/* What all ranks draw alike, and then what is this rank's own. */
struct trial {
    enum kind kind;
    sley_dtype dtype;
    int op, root, ranks;
    uint64_t salt;
    size_t count;
    bool symmetric;

    int rank;
    bool in_place;
    size_t src_counts[MOST_RANKS], src_offsets[MOST_RANKS];
    size_t dst_counts[MOST_RANKS], dst_offsets[MOST_RANKS];
    char *src, *dst;
    char *rooms[2]; /* that hold `src`, and `dst` unless it is in place */
    size_t room_bytes;
};

static uint64_t first_seed = 1;

static bool reduces(const struct trial *trial)
{
    return trial->kind < BROADCAST;
}

static size_t count_between(const struct trial *trial, int from, int to)
{
    enum kind kind = trial->kind;
    if (misses_root(kind, trial->root, from, to))
        return 0;
    if (!is_v(kind))
        return trial->count;
    int pair = trial->symmetric && from > to ? to * MOST_RANKS + from : from * MOST_RANKS + to;
    uint64_t seed = trial->salt + (kind == ALLGATHERV ? from : kind == ALLTOALLV ? pair : to);
    return random_bits(&seed) % 4 == 0 ? 0 : random_bits(&seed) % (trial->count + 1);
}

/* Where the block for `to` starts in the model's input. */
static size_t first_for(const struct trial *trial, int to)
{
    return has_parts(trial->kind) ? to * trial->count : 0;
}

static struct trial draw(uint64_t *shared, int ranks)
{
    static const int64_t most_bytes[] = {0, 8, 24, 64, 1000, 20000, 20000, 1500000};
    struct trial trial = {.kind = (enum kind)random_between(shared, 0, KINDS - 1), .ranks = ranks};
    trial.dtype = (sley_dtype)random_between(shared, SLEY_F32, SLEY_F8E5M2);
    do
        trial.op = (int)random_between(shared, SLEY_SUM, MODEL_CUSTOM);
    while (!model_allows(trial.op, trial.dtype));
    trial.root = (int)random_between(shared, 0, ranks - 1);
    trial.salt = random_bits(shared);
    trial.symmetric = random_bits(shared) & 1;
    int64_t most = most_bytes[random_bits(shared) % 8];
    if (most > 20000)
        most /= trial.kind <= REDUCE || trial.kind == BROADCAST ? 2 : ranks + 1;
    trial.count = (size_t)random_between(shared, 0, most) / sley_dtype_size(trial.dtype);
    return trial;
}

/* Block r has room for `count` elements; the v forms put the blocks backwards, with gaps. */
static size_t place_of(const struct trial *trial, int rank)
{
    return is_v(trial->kind) ? (trial->ranks - 1 - rank) * (trial->count + 1) : rank * trial->count;
}

static void lay_out(struct trial *trial, uint64_t *own)
{
    size_t size = sley_dtype_size(trial->dtype);
    bool gathers = trial->kind > BROADCAST && trial->kind != SCATTER;
    for (int peer = 0; peer < trial->ranks; peer++) {
        trial->src_counts[peer] = count_between(trial, trial->rank, peer);
        trial->src_offsets[peer] = has_parts(trial->kind) ? place_of(trial, peer) : 0;
        trial->dst_counts[peer] = count_between(trial, peer, trial->rank);
        trial->dst_offsets[peer] = gathers ? place_of(trial, peer) : 0;
    }
    trial->in_place = random_bits(own) % 3 == 0 && (trial->kind != ALLTOALLV || trial->symmetric);
    size_t blocks = gathers || has_parts(trial->kind) ? trial->ranks : 1;
    trial->room_bytes = blocks * (trial->count + 1) * size + 3 * MARGIN;
    for (int i = 0; i < 2; i++) {
        CHECK((trial->rooms[i] = malloc(trial->room_bytes)) != NULL);
        memset(trial->rooms[i], UNTOUCHED, trial->room_bytes);
    }
    trial->src = trial->rooms[0] + MARGIN + random_bits(own) % MARGIN;
    trial->dst = trial->rooms[1] + MARGIN + random_bits(own) % MARGIN;
    if (trial->in_place) {
        trial->dst = trial->src + (gathers ? 0 : trial->src_offsets[trial->rank] * size);
        trial->src += has_parts(trial->kind) ? 0 : trial->dst_offsets[trial->rank] * size;
    }
    for (int peer = 0; peer < trial->ranks; peer++)
        model_input(trial->src + trial->src_offsets[peer] * size, trial->dtype, trial->salt,
                    trial->rank, first_for(trial, peer), trial->src_counts[peer]);
}

static sley_status call(sley_comm *comm, const struct trial *t, sley_op op, sley_stream *stream)
{
    struct call made = {t->kind,       t->dst,         t->dst_counts, t->dst_offsets, t->src,
                        t->src_counts, t->src_offsets, t->count,      t->dtype,       op,
                        t->root};
    return make_call(comm, &made, stream);
}

/* The model is slow, so a long reduction is checked at its ends and at a sample between. */
static bool block_is_right(const struct trial *trial, const char *block, int from)
{
    size_t size = sley_dtype_size(trial->dtype);
    size_t count = trial->dst_counts[from];
    size_t first = first_for(trial, trial->rank);
    char *expected = malloc(count * size + 1);
    CHECK(expected);
    if (reduces(trial)) {
        memcpy(expected, block, count * size);
        for (size_t i = 0; i < count;
             i += i < 40 || i + 40 + count / 97 >= count ? 1 : 1 + count / 97)
            model_reduce(expected + i * size, trial->dtype, trial->op, trial->salt, trial->ranks,
                         first + i);
    } else {
        model_input(expected, trial->dtype, trial->salt, from, first, count);
    }
    bool right = memcmp(expected, block, count * size) == 0;
    free(expected);
    return right;
}

static void verify(struct trial *trial)
{
    size_t size = sley_dtype_size(trial->dtype);
    bool right = true;
    for (int from = 0; from < (reduces(trial) ? 1 : trial->ranks); from++) {
        char *block = trial->dst + trial->dst_offsets[from] * size;
        right = right && block_is_right(trial, block, from);
        memset(block, UNTOUCHED, trial->dst_counts[from] * size);
    }
    for (int to = 0; to < trial->ranks; to++)
        memset(trial->src + trial->src_offsets[to] * size, UNTOUCHED, trial->src_counts[to] * size);
    for (int i = 0; i < 2; i++) {
        const char *room = trial->rooms[i];
        right = right && room[0] == (char)UNTOUCHED &&
                memcmp(room, room + 1, trial->room_bytes - 1) == 0;
        free(trial->rooms[i]);
    }
    if (!right)
        fprintf(stderr, "kind %d, %zu x %s, op %d, root %d, rank %d of %d, in place %d\n",
                trial->kind, trial->count, sley_dtype_name(trial->dtype), trial->op, trial->root,
                trial->rank, trial->ranks, trial->in_place);
    CHECK(right);
}

/* A few operations, back to back or queued, so that ranks drift apart between them. */
static void run_burst(sley_comm *comm, sley_stream *stream, uint64_t *shared, uint64_t *own)
{
    struct trial trials[4];
    int count = (int)random_between(shared, 1, 4);
    sley_choice choice = {.size = sizeof choice};
    choice.algorithm = random_between(shared, SLEY_ALGORITHM_AUTO, SLEY_ALGORITHM_HOST_TWO_SHOT);
    /* These two have orders of their own. */
    if (choice.algorithm == SLEY_ALGORITHM_RING)
        choice.algorithm = SLEY_ALGORITHM_HOST_DOUBLING;
    if (choice.algorithm == SLEY_ALGORITHM_ATOMIC_ADD)
        choice.algorithm = SLEY_ALGORITHM_HOST_TWO_SHOT;
    CHECK_OK(sley_comm_force(comm, &choice));
    for (int i = 0; i < count; i++) {
        trials[i] = draw(shared, sley_comm_size(comm));
        trials[i].rank = sley_comm_rank(comm);
        lay_out(&trials[i], own);
    }
    for (int i = 0; i < count; i++) {
        if (random_bits(own) % 16 == 0)
            sleep_seconds(1e-4);
        sley_op op = model_make_op(comm, trials[i].op, trials[i].dtype);
        CHECK_OK(call(comm, &trials[i], op, random_bits(own) % 4 == 0 ? stream : NULL));
        if (trials[i].op > SLEY_BXOR)
            CHECK_OK(sley_op_destroy(comm, op));
    }
    CHECK_OK(sley_stream_wait(stream, SLEY_TIMEOUT_NEVER));
    for (int i = 0; i < count; i++)
        verify(&trials[i]);
}

static void run_sequence(sley_comm *comm, void *arg)
{
    (void)arg;
    int ranks = sley_comm_size(comm);
    uint64_t shared = first_seed * 1000 + ranks;
    uint64_t own = shared << 20 | sley_comm_rank(comm);
    int color = (int)(random_bits(&own) % 2);
    uint64_t shared_by_child = shared << 32 | color;
    sley_comm *child = NULL;
    sley_stream *stream = NULL;
    CHECK_OK(sley_comm_split(&child, comm, color, (int)(random_bits(&own) % 4), NULL));
    CHECK_OK(sley_stream_create(&stream, NULL));
    for (int i = 0; i < 10 + 200 / ranks; i++) {
        if (random_bits(&shared) % 4 == 0)
            run_burst(child, stream, &shared_by_child, &own);
        else
            run_burst(comm, stream, &shared, &own);
    }
    sley_stream_destroy(stream);
    sley_comm_destroy(child);
}

static void test_random_sequences(void **state)
{
    (void)state;
    for (int ranks = 1; ranks <= 9; ranks++)
        run_threads(ranks, NULL, run_sequence, NULL);
    run_threads(MOST_RANKS, NULL, run_sequence, NULL);
}

static void run_few_bursts(sley_comm *comm, void *arg)
{
    uint64_t shared = *(const uint64_t *)arg;
    uint64_t own = shared << 8 | sley_comm_rank(comm);
    sley_stream *stream = NULL;
    CHECK_OK(sley_stream_create(&stream, NULL));
    for (int i = 0; i < 8; i++)
        run_burst(comm, stream, &shared, &own);
    sley_stream_destroy(stream);
}

/* A process reads its settings once, so each placement has its own. */
static void run_placement(int process, void *arg)
{
    (void)process;
    const char *hosts = arg;
    setenv("SLEY_HOSTS", hosts, true);
    setenv("SLEY_TRANSPORT", "test", true);
    uint64_t seed = first_seed;
    for (const char *at = hosts; *at; at++)
        seed = seed * 31 + *at;
    run_threads((int)(strlen(hosts) + 1) / 2, NULL, run_few_bursts, &seed);
}

static void run_extensions(char *hosts, size_t length, char next_host)
{
    if (next_host > '1')
        fork_ranks(1, run_placement, hosts);
    for (char host = '0'; length < sizeof "0,1,2,3,4" - 1 && host <= next_host; host++) {
        sprintf(hosts + length, ",%c", host);
        run_extensions(hosts, length + 2, (char)(next_host + (host == next_host)));
    }
}

static void test_every_placement_of_up_to_five_ranks(void **state)
{
    (void)state;
    char hosts[16] = "0";
    run_extensions(hosts, 1, '1');
    fork_ranks(1, run_placement, "0,0,0,0,0,0,1,1,1,1,1,1,2,2,2");
    fork_ranks(1, run_placement, "0,0,0,0,0,0,0,0,0,0,0,0,1,1,1,1");
    fork_ranks(1, run_placement, "0,1,2,3,4,5,6,7,8");
}

int main(int argc, char **argv)
{
    if (argc > 1)
        first_seed = strtoull(argv[1], NULL, 10);
    model_init();
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_random_sequences)};
    const struct CMUnitTest placements[] = {
        cmocka_unit_test(test_every_placement_of_up_to_five_ranks)};
    if (argc > 2)
        return cmocka_run_group_tests(placements, NULL, NULL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
