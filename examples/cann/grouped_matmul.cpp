// A mixture-of-experts layer on four ranks, a thread each, through aclnnGroupedMatMulAllReduce.
// Each rank holds a slice of K for every expert, and all end with the whole result.
//
//     $ c++ grouped_matmul.cpp $(pkg-config --cflags --libs sley-cann) -pthread && ./a.out
#include "check.h"

#include <acl/acl.h>
#include <aclnnop/aclnn_grouped_mat_mul_all_reduce.h>
#include <hccl/hccl.h>

#include <cstring>
#include <thread>
#include <vector>

namespace
{

constexpr int RANKS = 4;
constexpr int EXPERTS = 3;
constexpr int64_t ROW_ENDS[EXPERTS] = {5, 5, 12}; // the second expert has no tokens
constexpr int64_t M = ROW_ENDS[EXPERTS - 1];
constexpr int64_t K = 32; // on each rank
constexpr int64_t N = 48;

// Small integers, so that every sum is exact in bf16.
float x_at(int rank, int64_t row, int64_t k)
{
    return static_cast<float>((rank + row * 7 + k * k) % 3 - 1);
}

float weight_at(int rank, int expert, int64_t k, int64_t col)
{
    return static_cast<float>((rank * 3 + expert + k * col + k / 3) % 3 - 1);
}

uint16_t to_bf16(float value)
{
    uint32_t bits;
    std::memcpy(&bits, &value, sizeof bits);
    return static_cast<uint16_t>(bits >> 16);
}

// A bf16 matrix on the device, whose element (i, j) is value(i, j).
template <typename Value> aclTensor *upload(void **data, int64_t rows, int64_t cols, Value value)
{
    std::vector<uint16_t> host;
    for (int64_t i = 0; i < rows * cols; i++)
        host.push_back(to_bf16(value(i / cols, i % cols)));
    size_t bytes = host.size() * sizeof host[0];
    CHECK(aclrtMalloc(data, bytes, ACL_MEM_MALLOC_HUGE_FIRST));
    CHECK(aclrtMemcpy(*data, bytes, host.data(), bytes, ACL_MEMCPY_HOST_TO_DEVICE));
    int64_t dims[] = {rows, cols};
    int64_t strides[] = {cols, 1};
    return aclCreateTensor(dims, 2, ACL_BF16, strides, 0, ACL_FORMAT_ND, dims, 2, *data);
}

int count_wrong(const std::vector<uint16_t> &y)
{
    int wrong = 0;
    int expert = 0;
    for (int64_t i = 0; i < M * N; i++) {
        while (i / N >= ROW_ENDS[expert])
            expert++;
        float sum = 0;
        for (int rank = 0; rank < RANKS; rank++) {
            for (int64_t k = 0; k < K; k++)
                sum += x_at(rank, i / N, k) * weight_at(rank, expert, k, i % N);
        }
        wrong += y[i] != to_bf16(sum);
    }
    return wrong;
}

void run_rank(int rank, HcclComm comm, int *wrong)
{
    aclrtStream stream;
    char group[COMM_NAME_MAX_LENGTH];
    CHECK(aclrtSetDevice(rank));
    CHECK(aclrtCreateStream(&stream));
    CHECK(HcclGetCommName(comm, group));

    void *x_data, *y_data, *weight_data[EXPERTS];
    aclTensor *x = upload(&x_data, M, K, [&](int64_t i, int64_t k) { return x_at(rank, i, k); });
    aclTensor *y = upload(&y_data, M, N, [](int64_t, int64_t) { return 999.0F; });
    aclTensor *weights[EXPERTS];
    for (int e = 0; e < EXPERTS; e++)
        weights[e] = upload(&weight_data[e], K, N,
                            [&](int64_t k, int64_t j) { return weight_at(rank, e, k, j); });
    aclTensorList *x_list = aclCreateTensorList(&x, 1);
    aclTensorList *y_list = aclCreateTensorList(&y, 1);
    aclTensorList *weight_list = aclCreateTensorList(weights, EXPERTS);
    aclIntArray *row_ends = aclCreateIntArray(ROW_ENDS, EXPERTS);

    // splitItem 3: one x and one y, both cut by row_ends.
    uint64_t workspace_size;
    aclOpExecutor *executor;
    void *workspace = nullptr;
    CHECK(aclnnGroupedMatMulAllReduceGetWorkspaceSize(x_list, weight_list, nullptr, row_ends, 3,
                                                      group, "sum", 0, 1, y_list, &workspace_size,
                                                      &executor));
    if (workspace_size > 0)
        CHECK(aclrtMalloc(&workspace, workspace_size, ACL_MEM_MALLOC_HUGE_FIRST));
    CHECK(aclnnGroupedMatMulAllReduce(workspace, workspace_size, executor, stream));

    // Descriptors may go at once; the data must stay until the stream has passed the operator.
    for (aclTensorList *list : {x_list, y_list, weight_list})
        CHECK(aclDestroyTensorList(list));
    CHECK(aclDestroyIntArray(row_ends));
    CHECK(aclrtSynchronizeStream(stream));

    std::vector<uint16_t> result(M * N);
    size_t bytes = result.size() * sizeof result[0];
    CHECK(aclrtMemcpy(result.data(), bytes, y_data, bytes, ACL_MEMCPY_DEVICE_TO_HOST));
    *wrong = count_wrong(result);

    for (void *data : weight_data)
        CHECK(aclrtFree(data));
    for (void *data : {x_data, y_data, workspace})
        CHECK(aclrtFree(data));
    CHECK(HcclCommDestroy(comm));
    CHECK(aclrtDestroyStream(stream));
    CHECK(aclrtResetDevice(rank));
}

} // namespace

int main()
{
    int32_t devices[RANKS] = {0, 1, 2, 3};
    HcclComm comms[RANKS];
    int wrong[RANKS];
    CHECK(aclInit(nullptr));
    CHECK(HcclCommInitAll(RANKS, devices, comms));
    std::thread threads[RANKS];
    for (int rank = 0; rank < RANKS; rank++)
        threads[rank] = std::thread(run_rank, rank, comms[rank], &wrong[rank]);

    int all_wrong = 0;
    for (int rank = 0; rank < RANKS; rank++) {
        threads[rank].join();
        std::printf("rank %d: %d of %d elements wrong\n", rank, wrong[rank], int(M * N));
        all_wrong += wrong[rank];
    }
    CHECK(aclFinalize());
    return all_wrong == 0 ? 0 : 1;
}
