/* Bad arguments, calls that disagree, and peers that die or stop, in all but the allreduce. */
#include "support/ranks.h"

#include <signal.h>
#include <string.h>

static int ints[64];

static void refuse_arguments(sley_comm *comm, void *arg)
{
    (void)arg;
    const size_t counts[] = {4, 4};
    CHECK_FAILS(sley_broadcast(comm, ints, ints, 1, SLEY_I32, 2, NULL), SLEY_EINVAL, "root is 2");
    CHECK_FAILS(sley_allgather(comm, ints, ints + 1, 4, SLEY_I32, NULL), SLEY_EINVAL,
                "not in place");
    CHECK_FAILS(sley_alltoall(comm, NULL, ints, 4, SLEY_I32, NULL), SLEY_EINVAL, "dst is null");
    CHECK_FAILS(sley_allgather(comm, ints, ints, SIZE_MAX / 2, SLEY_I32, NULL), SLEY_EINVAL,
                "2^56");
    CHECK_FAILS(sley_allgatherv(comm, ints, ints + 32, NULL, NULL, SLEY_I32, NULL), SLEY_EINVAL,
                "counts is null");
    CHECK_FAILS(sley_allgatherv(comm, ints, ints + 32, counts, (size_t[]){3, 0}, SLEY_I32, NULL),
                SLEY_EINVAL, "ranks 0 and 1 overlap");
    CHECK_FAILS(
        sley_allgatherv(comm, ints, ints + 32, counts, (size_t[]){0, SIZE_MAX}, SLEY_I32, NULL),
        SLEY_EINVAL, "counts[1]");
    CHECK_FAILS(sley_reduce(comm, ints, ints, 1, SLEY_F32, SLEY_BOR, 0, NULL), SLEY_EINVAL,
                "does not apply to fp32");
    CHECK_FAILS(sley_send(comm, ints, 1, SLEY_I32, -1, 0, NULL), SLEY_EINVAL, "peer is -1");

    sley_op op = SLEY_SUM, next = SLEY_SUM;
    CHECK_OK(sley_op_create_premul_sum(&op, comm, &(float){2}, SLEY_F32));
    CHECK_FAILS(sley_allreduce(comm, ints, ints, 1, SLEY_I32, op, NULL), SLEY_EINVAL,
                "cannot scale int32");
    CHECK_OK(sley_op_destroy(comm, op));
    CHECK_OK(sley_op_create_premul_sum(&next, comm, &(int){3}, SLEY_I32));
    CHECK_FAILS(sley_op_destroy(comm, op), SLEY_EINVAL, "has been destroyed");
    int value = 1; /* every rank refused alike, so the communicator still works */
    CHECK_OK(sley_allreduce(comm, &value, &value, 1, SLEY_I32, next, NULL));
    CHECK(value == 6);
}

static void test_bad_arguments(void **state)
{
    (void)state;
    run_processes(2, NULL, refuse_arguments, NULL);
}

/* Rank 2 is the odd one. */
static void disagree(sley_comm *comm, void *arg)
{
    int rank = sley_comm_rank(comm);
    static const int ones[16] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    const size_t even[] = {2, 2, 2};
    const size_t *ours = rank == 2 ? (const size_t[]){1, 3, 2} : even;
    switch (*(int *)arg) {
    case 0:
        CHECK_FAILS(sley_broadcast(comm, ints, ones, 0, SLEY_I32, rank / 2, NULL), SLEY_EMISMATCH,
                    "broadcast(0 x int32, root 1)");
        break;
    case 1:
        CHECK_FAILS(sley_reduce_scatterv(comm, ints, ones, ours, NULL, SLEY_I32, SLEY_SUM, NULL),
                    SLEY_EMISMATCH, "hash of the counts");
        break;
    case 2:
        CHECK_FAILS(sley_alltoallv(comm, ints, ours, NULL, ones, even, NULL, SLEY_I32, NULL),
                    SLEY_EMISMATCH, "rank 0 sends 2 x int32 to rank 2, which expects 1");
        break;
    case 3:
        if (rank == 2)
            CHECK_FAILS(sley_gather(comm, NULL, ones, 1, SLEY_I32, 2, NULL), SLEY_EINVAL,
                        "dst is null");
        else
            CHECK_FAILS(sley_gather(comm, NULL, ones, 1, SLEY_I32, 2, NULL), SLEY_EPEER,
                        "refused: dst is null");
        break;
    default:
        if (rank == 0)
            CHECK_OK(sley_send(comm, ones, 4, SLEY_I32, 2, 9, NULL));
        CHECK_FAILS(sley_recv(comm, ints, 4, SLEY_F32, rank == 2 ? 0 : 2, 9, NULL), SLEY_EMISMATCH,
                    "rank 0 sent 4 x int32 with tag 9, but rank 2 expects 4 x fp32");
    }
    CHECK(memcmp(ints, (int[64]){0}, sizeof ints) == 0);
}

static void test_calls_that_disagree(void **state)
{
    (void)state;
    for (int which = 0; which < 5; which++)
        run_processes(3, NULL, disagree, &which);
}

static void talk_to_oneself(sley_comm *comm, void *arg)
{
    static char data[1 << 20];
    if (sley_comm_rank(comm) != 0)
        return;
    sley_status st = *(bool *)arg ? sley_send(comm, data, sizeof data, SLEY_U8, 0, 7, NULL)
                                  : sley_recv(comm, data, 1, SLEY_U8, 0, 7, NULL);
    CHECK_FAILS(st, SLEY_EMISMATCH, "a message to oneself found no other half");
}

static void test_a_lone_message_to_oneself_fails_at_once(void **state)
{
    (void)state;
    sley_comm_options options = {.size = sizeof options, .timeout_us = SLEY_TIMEOUT_NEVER};
    run_processes(2, &options, talk_to_oneself, &(bool){true});
    run_processes(2, &options, talk_to_oneself, &(bool){false});
}

static void lose_peer(sley_comm *comm, void *arg)
{
    static char large[1 << 20];
    int which = *(int *)arg;
    CHECK_OK(sley_barrier(comm, SLEY_TIMEOUT_DEFAULT, NULL));
    CHECK_OK(sley_comm_set_timeout(comm, which == 3 ? 200000 : SLEY_TIMEOUT_NEVER));
    line_up();
    if (sley_comm_rank(comm) == 1)
        raise(which == 3 ? SIGSTOP : SIGKILL);
    else if (which == 0)
        CHECK_FAILS(sley_send(comm, large, sizeof large, SLEY_U8, 1, 5, NULL), SLEY_EPEER, "died");
    else if (which == 1)
        CHECK_FAILS(sley_recv_any(comm, large, NULL, 1, SLEY_U8, 5, NULL), SLEY_EPEER, "died");
    else if (which == 2)
        CHECK_FAILS(sley_broadcast(comm, large, large, sizeof large, SLEY_U8, 0, NULL), SLEY_EPEER,
                    "died");
    else
        CHECK_FAILS(sley_recv(comm, large, 3, SLEY_U8, 1, 5, NULL), SLEY_ETIMEDOUT,
                    "waited to receive 3 x uint8 with tag 5 from rank 1");
    CHECK(error_blames(1, 1));
}

static void test_lost_peers_are_named(void **state)
{
    (void)state;
    for (int which = 0; which < 4; which++)
        run_processes(2, NULL, lose_peer, &which);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_bad_arguments),
        cmocka_unit_test(test_calls_that_disagree),
        cmocka_unit_test(test_a_lone_message_to_oneself_fails_at_once),
        cmocka_unit_test(test_lost_peers_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
