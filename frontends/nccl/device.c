#include "device.h"

#include <dlfcn.h>
#include <string.h>

int nccl_device_count(void)
{
    int count = 0;
    return sley_cuda_device_count(&count) == SLEY_OK ? count : 0;
}

/* The program may have any version of CUDA's runtime linked in, but there is only one driver. */
static int device_of_context(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (!driver)
        return -1;
    void *symbol = dlsym(driver, "cuCtxGetDevice");
    int (*get_device)(int *device) = NULL;
    memcpy(&get_device, &symbol, sizeof get_device);
    int device = -1;
    bool found = get_device && get_device(&device) == 0;
    dlclose(driver);
    return found ? device : -1;
}

/* As in CUDA's runtime, a thread that has chosen no device has the first. */
int nccl_device_current(void)
{
    int device = device_of_context();
    return device < 0 && nccl_device_count() > 0 ? 0 : device;
}

sley_status nccl_stream_open(sley_stream **stream, struct nccl_rank *rank, cudaStream_t given,
                             const void *buffer, size_t count)
{
    int device = atomic_load(&rank->device);
    /* An empty call's pointers may be anything, and all ranks must choose alike. */
    bool on_gpu =
        count > 0 ? given || sley_pointer_memory(buffer, NULL) == SLEY_MEMORY_CUDA : device >= 0;
    *stream = NULL;
    if (!on_gpu)
        return SLEY_OK;
    if (device < 0)
        return NCCL_MISUSE(
            "%s, but not every rank had a GPU at start-up, so the communicator takes "
            "only host buffers and the null stream",
            given ? "stream is not null" : "a buffer is on a GPU");
    return sley_stream_wrap_cuda(stream, given, device);
}
