// Four ranks, a thread each, meet at aclnnDistributeBarrier. Then two stop coming: the others time
// out, learn who is missing, and go on through elasticInfo.
//
//     $ c++ elastic_barrier.cpp $(pkg-config --cflags --libs sley-cann) -pthread && ./a.out
#include "check.h"

#include <acl/acl.h>
#include <aclnnop/aclnn_distribute_barrier.h>
#include <aclnnop/aclnn_distribute_barrier_v2.h>
#include <hccl/hccl.h>

#include <atomic>
#include <thread>
#include <vector>

namespace
{

constexpr int RANKS = 4;
constexpr int ROUNDS = 100;

// INT32 values on the device.
struct Vector {
    void *data = nullptr;
    aclTensor *tensor = nullptr;

    explicit Vector(const std::vector<int32_t> &values)
    {
        size_t bytes = values.size() * sizeof values[0];
        int64_t length = static_cast<int64_t>(values.size());
        CHECK(aclrtMalloc(&data, bytes, ACL_MEM_MALLOC_HUGE_FIRST));
        CHECK(aclrtMemcpy(data, bytes, values.data(), bytes, ACL_MEMCPY_HOST_TO_DEVICE));
        tensor =
            aclCreateTensor(&length, 1, ACL_INT32, nullptr, 0, ACL_FORMAT_ND, &length, 1, data);
    }
    Vector(const Vector &) = delete;
    ~Vector()
    {
        CHECK(aclDestroyTensor(tensor));
        CHECK(aclrtFree(data));
    }
};

struct Rank {
    aclrtContext context;
    aclrtStream stream;
    char group[COMM_NAME_MAX_LENGTH];
};

// One barrier, and the result of waiting for it. V1 serves when there is no optional tensor.
aclError barrier(const Rank &rank, aclTensor *x, aclTensor *timeout, aclTensor *elastic)
{
    bool v2 = timeout || elastic;
    uint64_t size;
    aclOpExecutor *executor;
    void *workspace = nullptr;
    CHECK(v2 ? aclnnDistributeBarrierV2GetWorkspaceSize(x, timeout, elastic, rank.group, RANKS,
                                                        &size, &executor)
             : aclnnDistributeBarrierGetWorkspaceSize(x, rank.group, RANKS, &size, &executor));
    if (size > 0)
        CHECK(aclrtMalloc(&workspace, size, ACL_MEM_MALLOC_HUGE_FIRST));
    CHECK(v2 ? aclnnDistributeBarrierV2(workspace, size, executor, rank.stream)
             : aclnnDistributeBarrier(workspace, size, executor, rank.stream));
    aclError result = aclrtSynchronizeStream(rank.stream);
    CHECK(aclrtFree(workspace));
    return result;
}

std::atomic<int> arrivals_of_four{0};
std::atomic<int> arrivals_of_two{0};
std::atomic<int> faults{0};

void run_rank(int id, const Rank &rank)
{
    CHECK(aclrtSetCurrentContext(rank.context));
    Vector x({0});
    for (int round = 1; round <= ROUNDS; round++) {
        arrivals_of_four++;
        CHECK(barrier(rank, x.tensor, nullptr, nullptr));
        faults += arrivals_of_four < round * 4;
    }
    if (id == 0 || id == 2)
        return;

    Vector timeout_us({200000});
    faults += barrier(rank, x.tensor, timeout_us.tensor, nullptr) == ACL_SUCCESS;
    std::printf("rank %d: %s\n", id, aclGetRecentErrMsg());

    Vector elastic({1, 2, 0, 0,     // shrunk, to two ranks
                    -1, 0, -1, 1,   // each original rank's new number
                    1, 3, -1, -1}); // each new rank's original number
    for (int round = 1; round <= ROUNDS; round++) {
        arrivals_of_two++;
        CHECK(barrier(rank, x.tensor, nullptr, elastic.tensor));
        faults += arrivals_of_two < round * 2;
    }
}

} // namespace

int main()
{
    int32_t devices[RANKS] = {0, 1, 2, 3};
    HcclComm comms[RANKS];
    Rank ranks[RANKS];
    std::thread threads[RANKS];
    CHECK(aclInit(nullptr));
    CHECK(HcclCommInitAll(RANKS, devices, comms));
    for (int id = 0; id < RANKS; id++) {
        CHECK(aclrtCreateContext(&ranks[id].context, devices[id]));
        CHECK(aclrtCreateStream(&ranks[id].stream));
        CHECK(HcclGetCommName(comms[id], ranks[id].group));
        threads[id] = std::thread(run_rank, id, std::cref(ranks[id]));
    }
    for (std::thread &thread : threads)
        thread.join();
    for (int id = 0; id < RANKS; id++) {
        CHECK(HcclCommDestroy(comms[id]));
        CHECK(aclrtDestroyStream(ranks[id].stream));
        CHECK(aclrtDestroyContext(ranks[id].context));
    }
    CHECK(aclFinalize());
    std::printf("%d barriers of four ranks and %d of two, with %d faults\n", ROUNDS, ROUNDS,
                faults.load());
    return faults == 0 ? 0 : 1;
}
