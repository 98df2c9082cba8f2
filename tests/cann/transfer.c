/* HCCL's rooted and all-to-all collectives, and its sends and receives. */
#include "harness.h"

#include <string.h>

#define INT32 HCCL_DATA_TYPE_INT32
#define EXPECT(rank, data, ...)                                                                    \
    expect(rank, data, (int32_t[]){__VA_ARGS__}, sizeof((int32_t[]){__VA_ARGS__}))

static void expect(const struct rank *rank, const int32_t *data, const int32_t *values,
                   size_t bytes)
{
    OK(aclrtSynchronizeStream(rank->stream));
    CHECK(memcmp(data, values, bytes) == 0);
}

static void use_collectives(struct rank *rank, void *arg)
{
    (void)arg;
    int r = rank->id;
    int32_t *send = on_device((int32_t[]){10 * r, 10 * r + 1, 10 * r + 2}, 12);
    int32_t *recv = on_device((int32_t[]){-1, -1, -1}, 12);
    OK(HcclReduce(send, r == 1 ? recv : NULL, 2, INT32, HCCL_REDUCE_MAX, 1, rank->comm,
                  rank->stream));
    EXPECT(rank, recv, r == 1 ? 20 : -1, r == 1 ? 21 : -1, -1);
    OK(HcclReduceScatter(send, recv, 1, INT32, HCCL_REDUCE_SUM, rank->comm, rank->stream));
    EXPECT(rank, recv, 30 + 3 * r);
    OK(HcclAllGather(send, recv, 1, INT32, rank->comm, rank->stream));
    EXPECT(rank, recv, 0, 10, 20);
    OK(HcclScatter(r == 2 ? send : NULL, recv, 1, INT32, 2, rank->comm, rank->stream));
    EXPECT(rank, recv, 20 + r);
    OK(HcclAlltoAll(send, 1, INT32, recv, 1, INT32, rank->comm, rank->stream));
    EXPECT(rank, recv, r, 10 + r, 20 + r);
    const uint64_t ones[] = {1, 1, 1}, up[] = {0, 1, 2}, down[] = {2, 1, 0};
    OK(HcclAlltoAllV(send, ones, up, INT32, recv, ones, down, INT32, rank->comm, rank->stream));
    EXPECT(rank, recv, 20 + r, 10 + r, r);
    OK(HcclBroadcast(send, 3, INT32, 1, rank->comm, rank->stream));
    EXPECT(rank, send, 10, 11, 12);

    REFUSED(HcclBroadcast(send, 3, INT32, 3, rank->comm, NULL), HCCL_E_PARA, "root is 3");
    REFUSED(HcclAllGather(send, NULL, 1, INT32, rank->comm, NULL), HCCL_E_PTR, "recvBuf is NULL");
    REFUSED(HcclAllGather(send, recv, 2, INT32, rank->comm, NULL), HCCL_E_PARA, "recvBuf");
    REFUSED(HcclAlltoAll(send, 1, INT32, recv, 2, INT32, rank->comm, NULL), HCCL_E_PARA,
            "must equal");
    OK(aclrtFree(send));
    OK(aclrtFree(recv));
}

static void test_collectives(void **state)
{
    (void)state;
    on_threads(3, use_collectives, NULL);
}

static void use_messages(struct rank *rank, void *arg)
{
    (void)arg;
    enum {
        LONG = 100000
    };
    static int32_t buffers[3][2][LONG];
    uint32_t r = (uint32_t)rank->id;
    int32_t *send = buffers[r][0], *recv = buffers[r][1], own = -1;
    send[0] = send[LONG - 1] = rank->id + 7;
    HcclSendRecvItem items[] = {{HCCL_SEND, send, LONG, INT32, (r + 1) % 3},
                                {HCCL_RECV, &own, 1, INT32, r},
                                {HCCL_RECV, recv, LONG, INT32, (r + 2) % 3},
                                {HCCL_SEND, send, 1, INT32, r}};
    OK(HcclBatchSendRecv(items, 4, rank->comm, rank->stream));
    EXPECT(rank, recv + LONG - 1, (rank->id + 2) % 3 + 7);
    CHECK(own == send[0]);

    if (r == 0)
        OK(HcclSend(send, LONG, INT32, 2, rank->comm, rank->stream));
    if (r == 2)
        OK(HcclRecv(send, LONG, INT32, 0, rank->comm, rank->stream));
    EXPECT(rank, send + LONG - 1, r == 1 ? 8 : 7);
    items[1].remoteRank = 3;
    REFUSED(HcclBatchSendRecv(items, 4, rank->comm, NULL), HCCL_E_PARA, "item 1: the peer is 3");
}

static void test_messages(void **state)
{
    (void)state;
    on_threads(3, use_messages, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_collectives),
                                       cmocka_unit_test(test_messages)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
