/* An allreduce on device memory, and a kernel that passes the result round a ring of ranks. Without
 * a GPU it exits with status 77.
 *
 *     $ nvcc -arch=sm_80 ring.cu $(pkg-config --cflags --libs-only-L sley) -lsley -o ring
 *     $ LD_LIBRARY_PATH=$(pkg-config --variable=libdir sley) sley run -n 2 ./ring */
#include "../check.h"

#include <sley/device.cuh>

__global__ void pass_on(sley_device_window window, const float *src, int count, int64_t round)
{
    int64_t *signal = (int64_t *)window.data;
    float *inbox = (float *)(window.data + 16);
    int next = (window.rank + 1) % window.ranks;
    sley_device_put(window, inbox, src, count * sizeof(float), next);
    sley_device_signal(window, signal, SLEY_SIGNAL_SET, round, next);
    if (sley_device_wait(window, signal, SLEY_GE, round, SLEY_TIMEOUT_DEFAULT) != SLEY_OK)
        return;
    /* The inbox now has the previous rank's values. */
}

static void check_cuda(cudaError_t error)
{
    if (error != cudaSuccess)
        fail(cudaGetErrorString(error));
}

static void attach_and_sum(sley_comm *comm, float *data, int count, int device,
                           cudaStream_t cuda_stream)
{
    check(sley_comm_attach_cuda(comm, device, NULL)); /* a collective, once */

    sley_stream *stream;
    check(sley_stream_wrap_cuda(&stream, cuda_stream, device)); /* cheap enough for every call */
    check(sley_allreduce(comm, data, data, count, SLEY_F32, SLEY_SUM, stream));
    check(sley_stream_wait(stream, SLEY_TIMEOUT_NEVER));
    sley_stream_destroy(stream);
}

/* Returns the value that arrives. */
static float pass_round(sley_comm *comm, const float *value, cudaStream_t cuda_stream)
{
    sley_window_options options = {};
    options.size = sizeof options;
    options.memory = SLEY_MEMORY_CUDA;
    sley_window *window;
    check(sley_window_create(&window, comm, 16 + sizeof(float), &options));
    sley_device_window view = {};
    view.size = sizeof view;
    check(sley_window_get_device(window, &view));

    pass_on<<<1, 32, 0, cuda_stream>>>(view, value, 1, 1);
    check_cuda(cudaStreamSynchronize(cuda_stream));
    float arrived;
    check_cuda(cudaMemcpy(&arrived, view.data + 16, sizeof arrived, cudaMemcpyDefault));
    check(sley_window_destroy(window));
    return arrived;
}

int main()
{
    int devices = 0;
    if (cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) {
        fputs("there is no GPU\n", stderr);
        return 77;
    }
    sley_comm *comm;
    check(sley_comm_init_env(&comm, NULL));
    int rank = sley_comm_rank(comm);
    int device = sley_comm_local_rank_of(comm, rank) % devices;
    check_cuda(cudaSetDevice(device));

    cudaStream_t cuda_stream;
    float *data;
    const float one = 1;
    check_cuda(cudaStreamCreate(&cuda_stream));
    check_cuda(cudaMalloc(&data, sizeof one));
    check_cuda(cudaMemcpy(data, &one, sizeof one, cudaMemcpyDefault));
    attach_and_sum(comm, data, 1, device, cuda_stream);
    expect(pass_round(comm, data, cuda_stream) == (float)sley_comm_size(comm));
    printf("rank %d: the result is right\n", rank);

    check_cuda(cudaFree(data));
    check_cuda(cudaStreamDestroy(cuda_stream));
    sley_comm_destroy(comm);
    return 0;
}
