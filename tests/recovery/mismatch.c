/* Any two different calls give every rank an error that shows both. There is no deadline to fall
 * back on, and a rank that returned success would fail the test. */
#include "comm/common.h"
#include "support/values.h"

#include <stdlib.h>
#include <string.h>

#define MAX_RANKS 5
#define LONG 70000

enum kind {
    ALLREDUCE,
    REDUCE,
    REDUCE_SCATTER,
    BROADCAST,
    GATHER,
    SCATTER,
    ALLGATHER,
    ALLTOALL,
    WINDOW,
    GMM,
    BARRIER,
    SPLIT,
    FINALIZE,
    KINDS
};

enum part {
    KIND,
    COUNT,
    TYPE,
    OP,
    ROOT,
    PARTS
};

#define DATA (1 << COUNT | 1 << TYPE)

static const struct {
    const char *name;
    unsigned parts; /* that it has, beside its kind */
} kinds[] = {
    [ALLREDUCE] = {"allreduce(", DATA | 1 << OP},
    [REDUCE] = {" reduce(", DATA | 1 << OP | 1 << ROOT},
    [REDUCE_SCATTER] = {"reduce_scatter(", DATA | 1 << OP},
    [BROADCAST] = {"broadcast(", DATA | 1 << ROOT},
    [GATHER] = {" gather(", DATA | 1 << ROOT},
    [SCATTER] = {" scatter(", DATA | 1 << ROOT},
    [ALLGATHER] = {"allgather(", DATA},
    [ALLTOALL] = {"alltoall(", DATA},
    [WINDOW] = {"window_create(", 1 << COUNT},
    [GMM] = {"gmm_allreduce(", 1 << COUNT}, /* which moves rows from one group to the other */
    [BARRIER] = {"barrier", 0},
    [SPLIT] = {"split", 0},
    [FINALIZE] = {"finalize", 0},
};

static const int choices[PARTS] = {[KIND] = KINDS, [COUNT] = 4, [TYPE] = 2, [OP] = 2, [ROOT] = 2};

struct pair {
    int calls[2][PARTS];
    int odd_rank; /* which makes the second */
};

static sley_status multiply(sley_comm *comm, float *y, float *x, int64_t first_rows)
{
    sley_tensor weight = sley_matrix(x, SLEY_F32, 2, 2);
    sley_gmm_desc desc = {
        .size = sizeof desc, .groups = 2, .weight = (sley_tensor[]){weight, weight}};
    sley_gmm_plan *plan = NULL;
    CHECK_OK(sley_gmm_plan_create(&plan, comm, &desc));
    sley_tensor views[] = {sley_matrix(y, SLEY_F32, 8, 2), sley_matrix(x, SLEY_F32, 8, 2),
                           sley_vector((int64_t[]){first_rows, 8 - first_rows}, SLEY_I64, 2)};
    sley_gmm_args args = {sizeof args, &views[0], 1, &views[1], 1, .rows = &views[2]};
    sley_status st = sley_gmm_run(plan, &args, NULL);
    sley_gmm_plan_destroy(plan);
    return st;
}

static sley_status make_call(sley_comm *comm, const int *call, float *dst, float *src)
{
    size_t count = (size_t[]){0, 1, 1000, LONG}[call[COUNT]];
    sley_dtype type = call[TYPE] ? SLEY_I32 : SLEY_F32;
    sley_op op = call[OP] ? SLEY_MAX : SLEY_SUM;
    switch (call[KIND]) {
    case ALLREDUCE:
        return sley_allreduce(comm, dst, src, count, type, op, NULL);
    case REDUCE:
        return sley_reduce(comm, dst, src, count, type, op, call[ROOT], NULL);
    case REDUCE_SCATTER:
        return sley_reduce_scatter(comm, dst, src, count, type, op, NULL);
    case BROADCAST:
        return sley_broadcast(comm, dst, src, count, type, call[ROOT], NULL);
    case GATHER:
        return sley_gather(comm, dst, src, count, type, call[ROOT], NULL);
    case SCATTER:
        return sley_scatter(comm, dst, src, count, type, call[ROOT], NULL);
    case ALLGATHER:
        return sley_allgather(comm, dst, src, count, type, NULL);
    case ALLTOALL:
        return sley_alltoall(comm, dst, src, count, type, NULL);
    case WINDOW:
        return sley_window_create(&(sley_window *){NULL}, comm, count + 1, NULL);
    case GMM:
        return multiply(comm, dst, src, call[COUNT]);
    case BARRIER:
        return sley_barrier(comm, 0, NULL);
    case SPLIT:
        return sley_comm_split(&(sley_comm *){NULL}, comm, 0, 0, NULL);
    default:
        return sley_comm_finalize(comm);
    }
}

static void call_one_of(sley_comm *comm, void *arg)
{
    const struct pair *pair = arg;
    float *dst = calloc((size_t)LONG * MAX_RANKS, sizeof *dst);
    float *src = calloc((size_t)LONG * MAX_RANKS, sizeof *src);
    CHECK(dst && src);
    sley_status st = make_call(comm, pair->calls[sley_comm_rank(comm) == pair->odd_rank], dst, src);
    CHECK_FAILS(st, SLEY_EMISMATCH, kinds[pair->calls[0][KIND]].name);
    CHECK(error_has(kinds[pair->calls[1][KIND]].name));
    int blamed[2] = {-1, -1};
    sley_last_error_ranks(blamed, 2);
    CHECK(blamed[0] == pair->odd_rank || blamed[1] == pair->odd_rank);
    free(dst);
    free(src);
}

static void calls_that_differ_in_any_one_part_are_caught(void **state)
{
    int trials = *(int *)*state;
    uint64_t random = 7;
    for (int trial = 0; trial < trials; trial++) {
        int size = (int)random_between(&random, 2, MAX_RANKS);
        struct pair pair = {.odd_rank = (int)random_between(&random, 0, size - 1)};
        for (int part = 0; part < PARTS; part++)
            pair.calls[0][part] = (int)random_between(&random, 0, choices[part] - 1);
        memcpy(pair.calls[1], pair.calls[0], sizeof pair.calls[0]);
        int part = (int)random_between(&random, 0, PARTS - 1);
        if (!(kinds[pair.calls[0][KIND]].parts >> part & 1))
            part = KIND;
        int shift = (int)random_between(&random, 1, choices[part] - 1);
        pair.calls[1][part] = (pair.calls[0][part] + shift) % choices[part];
        run_threads(size, OPTIONS(.timeout_us = SLEY_TIMEOUT_NEVER), call_one_of, &pair);
    }
}

int main(int argc, char **argv)
{
    int trials = argc > 1 ? atoi(argv[1]) : 120;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(calls_that_differ_in_any_one_part_are_caught, &trials)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
