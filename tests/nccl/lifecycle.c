/* Every way to make and end a communicator, with ranks that are threads. */
#include "harness.h"
#include "support/values.h"

#include <pthread.h>
#include <string.h>

static void init_all(void **state)
{
    (void)state;
    ncclComm_t comms[3];
    int device = 0;
    NCCL_OK(ncclCommInitAll(comms, 3, NULL));
    check_members(comms, 3);
    CHECK(ncclCommCuDevice(comms[2], &device) == ncclSuccess && device == -1);
    NCCL_OK(ncclGroupStart());
    for (int r = 0; r < 3; r++) {
        NCCL_OK(ncclCommFinalize(comms[r]));
        NCCL_OK(ncclCommDestroy(comms[r]));
    }
    NCCL_OK(ncclGroupEnd());
    NCCL_FAILS(ncclCommCount(comms[0], &device), ncclInvalidArgument, "destroyed");
}

static void init_and_split_in_groups(void **state)
{
    (void)state;
    ncclUniqueId ids[2];
    ncclComm_t comms[4];
    ncclComm_t pairs[2][2];
    ncclComm_t reversed[4];
    NCCL_OK(ncclGetUniqueId(&ids[0]));
    NCCL_OK(ncclGetUniqueId(&ids[1]));
    NCCL_OK(ncclGroupStart());
    for (int r = 0; r < 4; r++)
        NCCL_OK(ncclCommInitRankScalable(&comms[r], 4, r, 2, ids, NULL));
    NCCL_OK(ncclGroupEnd());

    NCCL_OK(ncclGroupStart());
    for (int r = 0; r < 4; r++) {
        NCCL_OK(ncclCommSplit(comms[r], r % 2, 0, &pairs[r % 2][r / 2], NULL));
        NCCL_OK(ncclCommSplit(comms[r], r ? 7 : NCCL_SPLIT_NOCOLOR, -r, &reversed[3 - r], NULL));
    }
    NCCL_OK(ncclGroupEnd());
    check_members(comms, 4);
    destroy_all(comms, 4);
    assert_null(reversed[3]);
    check_members(reversed, 3);
    destroy_all(reversed, 3);
    for (int color = 0; color < 2; color++) {
        check_members(pairs[color], 2);
        destroy_all(pairs[color], 2);
    }
}

static void nothing_blocks(void **state)
{
    (void)state;
    ncclComm_t comms[2];
    ncclComm_t children[2];
    int x = 0;
    start_nonblocking(comms, 2);
    assert_int_equal(ncclCommSplit(comms[0], 0, 0, &children[0], NULL), ncclInProgress);
    assert_null(children[0]);
    NCCL_FAILS(ncclBcast(&x, 1, ncclInt, 0, comms[0], NULL), ncclInvalidArgument, "in progress");
    NCCL_OK(ncclGroupStart());
    NCCL_OK(ncclCommSplit(comms[1], 0, 0, &children[1], NULL));
    assert_int_equal(ncclGroupEnd(), ncclInProgress);
    for (int r = 0; r < 2; r++)
        NCCL_OK(settle(comms[r]));
    check_members(children, 2);
    for (int r = 0; r < 2; r++)
        assert_int_equal(ncclCommFinalize(children[r]), ncclInProgress);
    for (int r = 0; r < 2; r++)
        NCCL_OK(settle(children[r]));
    destroy_all(children, 2);
    destroy_all(comms, 2);
}

static void abort_ends_what_is_in_progress(void **state)
{
    (void)state;
    ncclUniqueId id;
    ncclComm_t comms[2];
    ncclComm_t child = NULL;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    double start = now_seconds();
    for (int i = 0; i < 2; i++) {
        NCCL_OK(ncclGetUniqueId(&id));
        assert_int_equal(ncclCommInitRankConfig(&comms[0], 2, id, 0, &config), ncclInProgress);
        sleep_seconds(0.02);
        NCCL_OK(i ? ncclCommDestroy(comms[0]) : ncclCommAbort(comms[0]));
    }
    start_nonblocking(comms, 2);
    assert_int_equal(ncclCommSplit(comms[0], 0, 0, &child, NULL), ncclInProgress);
    NCCL_OK(ncclCommAbort(comms[0]));
    assert_null(child);
    NCCL_OK(ncclCommAbort(comms[1]));
    assert_true(now_seconds() - start < 100);
}

static void a_failed_init_says_why(void **state)
{
    (void)state;
    ncclUniqueId id;
    ncclComm_t comms[2];
    NCCL_OK(ncclGetUniqueId(&id));
    NCCL_OK(ncclGroupStart());
    for (int r = 0; r < 2; r++)
        NCCL_OK(ncclCommInitRank(&comms[r], 2, id, 1));
    NCCL_FAILS(ncclGroupEnd(), ncclInvalidUsage, "rank 1");
    assert_true(!comms[0] && !comms[1]);

    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    memset(&id, 0, sizeof id);
    assert_int_equal(ncclCommInitRankConfig(&comms[0], 1, id, 0, &config), ncclInProgress);
    NCCL_FAILS(settle(comms[0]), ncclInvalidArgument, "id");
    NCCL_FAILS(ncclCommFinalize(comms[0]), ncclInvalidArgument, "id");
    NCCL_OK(ncclCommAbort(comms[0]));
}

/* Each ends at an unreadable page, or has rubbish where this version has members. */
static void configs_of_other_versions(void **state)
{
    (void)state;
    static const struct {
        unsigned version;
        size_t size;
    } versions[] = {{21403, 24}, {21701, 40}, {21805, 48}, {22707, 72}, {23203, 120}, {21403, 80}};
    for (size_t i = 0; i < sizeof versions / sizeof *versions; i++) {
        size_t size = versions[i].size;
        ncclConfig_t model = NCCL_CONFIG_INITIALIZER;
        model.size = size;
        model.version = versions[i].version;
        model.blocking = 0;
        ncclConfig_t *config = memset(guarded_alloc(size), 0xee, size);
        size_t known =
            model.version < 21700 ? offsetof(ncclConfig_t, cgaClusterSize) : sizeof model;
        memcpy(config, &model, size < known ? size : known);
        ncclUniqueId id;
        ncclComm_t comm;
        NCCL_OK(ncclGetUniqueId(&id));
        CHECK(ncclCommInitRankConfig(&comm, 1, id, 0, config) == ncclInProgress);
        guarded_free(config, size);
        NCCL_OK(settle(comm));
        NCCL_OK(ncclCommDestroy(comm));
    }
}

static void bad_arguments(void **state)
{
    (void)state;
    ncclUniqueId id;
    ncclComm_t comm = NULL;
    ncclComm_t child = NULL;
    ncclConfig_t zeroed = {0};
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    const ncclResult_t bad = ncclInvalidArgument;
    int x = 0;
    config.blocking = 2;
    NCCL_OK(ncclGetUniqueId(&id));
    NCCL_FAILS(ncclCommInitRankConfig(&comm, 1, id, 0, &zeroed), bad, "NCCL_CONFIG_INITIALIZER");
    NCCL_FAILS(ncclCommInitRankConfig(&comm, 1, id, 0, &config), bad, "config.blocking is 2");
    NCCL_FAILS(ncclCommInitRank(&comm, 2, id, 2), bad, "rank is 2");
    NCCL_FAILS(ncclCommInitRank(NULL, 1, id, 0), bad, "comm is NULL");
    NCCL_FAILS(ncclCommInitRankScalable(&comm, 1, 0, 0, &id, NULL), bad, "0 ids");
    NCCL_FAILS(ncclCommInitAll(&comm, 0, NULL), bad, "0 ranks");
    NCCL_FAILS(ncclCommCount((ncclComm_t)&id, &x), bad, "not a communicator");
    NCCL_FAILS(ncclBcast(&x, 1, ncclInt, 0, NULL, NULL), bad, "comm is NULL");
    NCCL_FAILS(ncclGroupEnd(), ncclInvalidUsage, "not started");

    NCCL_OK(ncclCommInitRank(&comm, 1, id, 0));
    NCCL_FAILS(ncclBcast(&x, 1, ncclNumTypes, 0, comm, NULL), bad, "datatype is 12");
    NCCL_FAILS(ncclBcast(&x, 1, ncclInt, 1, comm, NULL), bad, "root");
    NCCL_FAILS(ncclBcast(&x, 1, ncclInt, 0, comm, (cudaStream_t)&id), ncclInvalidUsage, "GPU");
    NCCL_FAILS(ncclCommSplit(comm, -2, 0, &child, NULL), bad, "color");
    NCCL_FAILS(ncclCommShrink(comm, &x, 1, &child, NULL, 0), bad, "excluded");
    NCCL_FAILS(ncclCommRevoke(comm, 1), bad, "flags");
    NCCL_OK(ncclGroupStart());
    NCCL_FAILS(ncclSend(&x, 1, ncclInt, 5, comm, NULL), bad, "peer");
    NCCL_FAILS(ncclGroupSimulateEnd(NULL), ncclInvalidUsage, "still open");
    NCCL_FAILS(ncclGroupEnd(), bad, "peer");
    check_members(&comm, 1);

    NCCL_OK(ncclCommDestroy(comm));
    NCCL_OK(ncclCommInitAll(&child, 1, NULL));
    NCCL_FAILS(ncclCommDestroy(comm), bad, "destroyed");
    NCCL_OK(ncclCommDestroy(child));
}

static void shrink_and_grow(void **state)
{
    (void)state;
    ncclComm_t comms[3];
    ncclComm_t fewer[2];
    ncclComm_t more[4];
    ncclUniqueId id;
    NCCL_OK(ncclCommInitAll(comms, 3, NULL));
    NCCL_OK(ncclGroupStart());
    for (int r = 0; r < 2; r++)
        NCCL_OK(ncclCommShrink(comms[2 * r], (int[]){1}, 1, &fewer[r], NULL, NCCL_SHRINK_DEFAULT));
    NCCL_OK(ncclGroupEnd());
    check_members(fewer, 2);
    check_members(comms, 3);
    destroy_all(comms, 3);

    NCCL_OK(ncclCommGetUniqueId(fewer[1], &id));
    NCCL_OK(ncclGroupStart());
    NCCL_OK(ncclCommGrow(fewer[0], 4, NULL, -1, &more[0], NULL));
    NCCL_OK(ncclCommGrow(fewer[1], 4, &id, -1, &more[1], NULL));
    for (int r = 2; r < 4; r++)
        NCCL_OK(ncclCommGrow(NULL, 4, &id, r, &more[r], NULL));
    NCCL_OK(ncclGroupEnd());
    destroy_all(fewer, 2);
    check_members(more, 4);
    destroy_all(more, 4);
}

/* Its peer never joins in. It may also come too late, and find the handle ended. */
static void *wait_in_vain(void *comm)
{
    int x = 0;
    CHECK(ncclAllReduce(&x, &x, 1, ncclInt, ncclSum, comm, NULL) != ncclSuccess);
    return NULL;
}

static void interrupt(ncclComm_t comm, bool revokes)
{
    pthread_t waiter;
    double start = now_seconds();
    CHECK(pthread_create(&waiter, NULL, wait_in_vain, comm) == 0);
    sleep_seconds(0.05);
    NCCL_OK(revokes ? ncclCommRevoke(comm, NCCL_REVOKE_DEFAULT) : ncclCommAbort(comm));
    pthread_join(waiter, NULL);
    CHECK(now_seconds() - start < 100);
}

static void abort_from_another_thread(void **state)
{
    (void)state;
    ncclComm_t comms[2];
    int x = 0;
    NCCL_OK(ncclCommInitAll(comms, 2, NULL));
    interrupt(comms[0], false);
    NCCL_FAILS(ncclRecv(&x, 1, ncclInt, 0, comms[1], NULL), ncclRemoteError, "rank 0");
    NCCL_OK(ncclCommAbort(comms[1]));
}

static void revoke_then_split(void **state)
{
    (void)state;
    ncclComm_t comms[2];
    ncclComm_t children[2];
    int x = 0;
    NCCL_OK(ncclCommInitAll(comms, 2, NULL));
    interrupt(comms[0], true);
    NCCL_OK(ncclCommRevoke(comms[1], NCCL_REVOKE_DEFAULT));
    NCCL_OK(settle(comms[0]));
    NCCL_FAILS(ncclBcast(&x, 1, ncclInt, 0, comms[0], NULL), ncclInvalidUsage, "revoked");
    NCCL_FAILS(ncclCommFinalize(comms[1]), ncclInvalidUsage, "revoked");
    NCCL_OK(ncclGroupStart());
    for (int r = 0; r < 2; r++)
        NCCL_OK(ncclCommSplit(comms[r], 0, -r, &children[1 - r], NULL));
    NCCL_OK(ncclGroupEnd());
    destroy_all(comms, 2);
    check_members(children, 2);
    destroy_all(children, 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(init_all),
        cmocka_unit_test(init_and_split_in_groups),
        cmocka_unit_test(nothing_blocks),
        cmocka_unit_test(abort_ends_what_is_in_progress),
        cmocka_unit_test(a_failed_init_says_why),
        cmocka_unit_test(configs_of_other_versions),
        cmocka_unit_test(bad_arguments),
        cmocka_unit_test(shrink_and_grow),
        cmocka_unit_test(abort_from_another_thread),
        cmocka_unit_test(revoke_then_split),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
