/* Device buffers and CUDA streams, on the stand-in for CUDA, from one thread as is usual in NCCL.
 */
#include "harness.h"

#include <cuda_runtime_api.h>
#include <stdlib.h>

#define RANKS 2
#define COUNT 100
#define CHECK_CUDA(call) CHECK((call) == cudaSuccess)

struct memory {
    int src[RANKS * COUNT], dst[RANKS * COUNT], scalar;
};

static const int devices[RANKS] = {1, 0};
static ncclComm_t comms[RANKS];
static cudaStream_t streams[RANKS];
static struct memory *memory[RANKS];

static void copy(int rank, void *dst, const void *src, size_t bytes)
{
    CHECK_CUDA(cudaMemcpyAsync(dst, src, bytes, cudaMemcpyDefault, streams[rank]));
    CHECK_CUDA(cudaStreamSynchronize(streams[rank]));
}

/* Element i of rank r's `src` is i + 1000 r. */
static int open_ranks(void **state)
{
    (void)state;
    ncclUniqueId id;
    NCCL_OK(ncclGetUniqueId(&id));
    NCCL_OK(ncclGroupStart());
    for (int r = 0; r < RANKS; r++) {
        struct memory host = {0};
        for (int i = 0; i < RANKS * COUNT; i++)
            host.src[i] = i + 1000 * r;
        CHECK_CUDA(cudaSetDevice(devices[r]));
        CHECK_CUDA(cudaStreamCreateWithPriority(&streams[r], cudaStreamNonBlocking, 0));
        NCCL_OK(ncclMemAlloc((void **)&memory[r], sizeof host));
        copy(r, memory[r], &host, sizeof host);
        NCCL_OK(ncclCommInitRank(&comms[r], RANKS, id, r));
    }
    NCCL_OK(ncclGroupEnd());
    return 0;
}

static int close_ranks(void **state)
{
    (void)state;
    destroy_all(comms, RANKS);
    for (int r = 0; r < RANKS; r++) {
        CHECK_CUDA(cudaSetDevice(devices[r]));
        CHECK_CUDA(cudaStreamDestroy(streams[r]));
        NCCL_OK(ncclMemFree(memory[r]));
    }
    return 0;
}

/* Element i of the rank's `dst` is `first + i step`. */
static void check_result(int rank, int first, int step)
{
    int host[COUNT];
    CHECK_CUDA(cudaSetDevice(devices[rank]));
    CHECK_CUDA(cudaDeviceSynchronize());
    NCCL_OK(settle(comms[rank]));
    copy(rank, host, memory[rank]->dst, sizeof host);
    for (int i = 0; i < COUNT; i++)
        assert_int_equal(host[i], first + i * step);
}

static void allreduce(ncclComm_t *each, const ncclRedOp_t *ops, const cudaStream_t *on)
{
    NCCL_OK(ncclGroupStart());
    for (int r = 0; r < RANKS; r++)
        NCCL_OK(
            ncclAllReduce(memory[r]->src, memory[r]->dst, COUNT, ncclInt, ops[r], each[r], on[r]));
    NCCL_OK(ncclGroupEnd());
}

static void a_rank_has_the_current_device(void **state)
{
    (void)state;
    allreduce(comms, (ncclRedOp_t[]){ncclSum, ncclSum}, streams);
    for (int r = 0; r < RANKS; r++) {
        int device = -1;
        CHECK(ncclCommCuDevice(comms[r], &device) == ncclSuccess && device == devices[r]);
        check_result(r, 1000, 2);
    }
}

static void the_null_stream_goes_by_the_buffers(void **state)
{
    (void)state;
    allreduce(comms, (ncclRedOp_t[]){ncclMax, ncclMax}, (cudaStream_t[]){NULL, NULL});
    check_result(0, 1000, 1);
    check_members(comms, RANKS);
}

static void a_device_scalar_is_read_in_stream_order(void **state)
{
    (void)state;
    ncclRedOp_t ops[RANKS];
    for (int r = 0; r < RANKS; r++) {
        int *scalar = &memory[r]->scalar;
        NCCL_OK(ncclRedOpCreatePreMulSum(&ops[r], scalar, ncclInt, ncclScalarDevice, comms[r]));
        CHECK_CUDA(cudaSetDevice(devices[r]));
        CHECK_CUDA(cudaMemsetAsync(scalar, 2 + r, 1, streams[r]));
    }
    allreduce(comms, ops, streams);
    check_result(1, 3 * 1000, 2 + 3);
}

static void messages_between_registered_buffers(void **state)
{
    (void)state;
    void *handles[RANKS];
    NCCL_OK(ncclGroupStart());
    for (int r = 0; r < RANKS; r++) {
        NCCL_OK(ncclCommRegister(comms[r], memory[r], sizeof *memory[r], &handles[r]));
        NCCL_OK(ncclSend(memory[r]->src, COUNT, ncclInt, 1 - r, comms[r], streams[r]));
        NCCL_OK(ncclRecv(memory[r]->dst, COUNT, ncclInt, 1 - r, comms[r], streams[r]));
    }
    NCCL_OK(ncclGroupEnd());
    for (int r = 0; r < RANKS; r++) {
        check_result(r, 1000 * (1 - r), 1);
        NCCL_OK(ncclCommDeregister(comms[r], handles[r]));
    }
}

static void children_and_init_all_get_devices(void **state)
{
    (void)state;
    ncclComm_t others[RANKS];
    NCCL_OK(ncclGroupStart());
    for (int r = 0; r < RANKS; r++)
        NCCL_OK(ncclCommSplit(comms[r], 0, 0, &others[r], NULL));
    NCCL_OK(ncclGroupEnd());
    allreduce(others, (ncclRedOp_t[]){ncclMin, ncclMin}, streams);
    check_result(1, 0, 1);
    destroy_all(others, RANKS);

    NCCL_FAILS(ncclCommInitAll(others, RANKS, (int[]){0, 9}), ncclInvalidArgument, "GPU 9");
    NCCL_OK(ncclCommInitAll(others, RANKS, devices));
    allreduce(others, (ncclRedOp_t[]){ncclSum, ncclSum}, streams);
    check_result(1, 1000, 2);

    /* A kernel that waits for a peer that never comes. */
    int *dst = memory[0]->dst;
    NCCL_OK(ncclAllReduce(dst, dst, COUNT, ncclInt, ncclSum, others[0], streams[0]));
    NCCL_OK(ncclCommAbort(others[0]));
    CHECK_CUDA(cudaSetDevice(devices[0]));
    CHECK_CUDA(cudaStreamSynchronize(streams[0]));
    NCCL_FAILS(settle(others[1]), ncclRemoteError, "rank 0");
    NCCL_OK(ncclCommAbort(others[1]));
}

/* The kernel of the first to be aborted is behind that of the second, which waits for a peer. */
static void aborts_in_a_group_do_not_wait_for_each_other(void **state)
{
    (void)state;
    ncclComm_t others[2][RANKS];
    int *dst = memory[0]->dst;
    for (int i = 0; i < 2; i++)
        NCCL_OK(ncclCommInitAll(others[i], RANKS, devices));
    for (int i = 0; i < 2; i++)
        NCCL_OK(ncclAllReduce(dst, dst, COUNT, ncclInt, ncclSum, others[i][0], streams[0]));
    NCCL_OK(ncclGroupStart());
    NCCL_OK(ncclCommAbort(others[1][0]));
    NCCL_OK(ncclCommAbort(others[0][0]));
    NCCL_OK(ncclGroupEnd());
    for (int i = 0; i < 2; i++) {
        NCCL_FAILS(settle(others[i][1]), ncclRemoteError, "aborted");
        NCCL_OK(ncclCommAbort(others[i][1]));
    }
}

static void a_lone_rank_starts_in_a_group(void **state)
{
    (void)state;
    ncclComm_t lone = NULL;
    NCCL_OK(ncclGroupStart());
    NCCL_OK(ncclCommInitAll(&lone, 1, devices));
    NCCL_OK(ncclGroupEnd());
    NCCL_OK(
        ncclAllReduce(memory[0]->src, memory[0]->dst, COUNT, ncclInt, ncclSum, lone, streams[0]));
    check_result(0, 0, 1);
    NCCL_OK(ncclCommDestroy(lone));
}

/* Only the bridge's errors speak of its own communicator. */
static void peer_access_can_be_disabled(void **state)
{
    (void)state;
    ncclComm_t others[RANKS];
    CHECK(setenv("NCCL_P2P_DISABLE", "1", 1) == 0);
    NCCL_OK(ncclCommInitAll(others, RANKS, devices));
    CHECK(unsetenv("NCCL_P2P_DISABLE") == 0);
    allreduce(others, (ncclRedOp_t[]){ncclSum, ncclSum}, streams);
    check_result(1, 1000, 2);
    NCCL_OK(ncclCommDestroy(others[0]));
    int *dst = memory[1]->dst;
    NCCL_OK(ncclAllReduce(dst, dst, COUNT, ncclInt, ncclSum, others[1], streams[1]));
    CHECK_CUDA(cudaStreamSynchronize(streams[1]));
    NCCL_FAILS(settle(others[1]), ncclRemoteError, "/gpu counts operations");
    NCCL_OK(ncclCommDestroy(others[1]));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_rank_has_the_current_device),
        cmocka_unit_test(the_null_stream_goes_by_the_buffers),
        cmocka_unit_test(a_device_scalar_is_read_in_stream_order),
        cmocka_unit_test(messages_between_registered_buffers),
        cmocka_unit_test(children_and_init_all_get_devices),
        cmocka_unit_test(aborts_in_a_group_do_not_wait_for_each_other),
        cmocka_unit_test(a_lone_rank_starts_in_a_group),
        cmocka_unit_test(peer_access_can_be_disabled),
    };
    return cmocka_run_group_tests(tests, open_ranks, close_ranks);
}
