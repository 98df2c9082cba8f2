/* Finding the GPUs, and making one current. This uses the driver's own interface, since
 * cudaSetDevice() cannot be undone without making a context on the device that it goes back to. */
#include "cuda/module.h"

#include "base/util.h"

#include <ctype.h>
#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

static struct {
    __typeof__(cuDeviceGet) *device;
    __typeof__(cuDeviceGetAttribute) *attribute;
    __typeof__(cuDevicePrimaryCtxRetain) *retain;
    __typeof__(cuCtxPushCurrent) *push;
    __typeof__(cuCtxPopCurrent) *pop;
} driver;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_int devices; /* zero until the driver is loaded */
static _Atomic(CUcontext) contexts[SLEY_MAX_DEVICES];

sley_status cuda_load(const char *library, const struct cuda_symbol *symbols, size_t count)
{
    void *handle = dlopen(library, RTLD_NOW | RTLD_LOCAL);
    if (!handle)
        return sley_fail(SLEY_EUNSUPPORTED, "cannot load %s: %s", library, dlerror());
    for (size_t i = 0; i < count; i++) {
        void *address = dlsym(handle, symbols[i].name);
        if (!address)
            return sley_fail(SLEY_EUNSUPPORTED, "%s has no %s", library, symbols[i].name);
        memcpy(symbols[i].address, &address, sizeof address);
    }
    return SLEY_OK;
}

static sley_status load_driver(void)
{
    const struct cuda_symbol symbols[] = {{CUDA_SYMBOL(cuDeviceGet), &driver.device},
                                          {CUDA_SYMBOL(cuDeviceGetAttribute), &driver.attribute},
                                          {CUDA_SYMBOL(cuDevicePrimaryCtxRetain), &driver.retain},
                                          {CUDA_SYMBOL(cuCtxPushCurrent), &driver.push},
                                          {CUDA_SYMBOL(cuCtxPopCurrent), &driver.pop}};
    if (cuda_load("libcuda.so.1", symbols, SLEY_COUNT(symbols)) != SLEY_OK)
        return sley_fail(SLEY_EUNSUPPORTED, "there is no NVIDIA driver: %s", sley_last_error());
    int count = 0;
    cudaError_t error = cudaGetDeviceCount(&count);
    if (error != cudaSuccess || count == 0)
        return sley_fail(SLEY_EUNSUPPORTED, "there is no usable GPU: %s",
                         cudaGetErrorString(error == cudaSuccess ? cudaErrorNoDevice : error));
    atomic_store(&devices, (int)sley_min(count, SLEY_MAX_DEVICES));
    return SLEY_OK;
}

sley_status cuda_count(int *count)
{
    pthread_mutex_lock(&lock);
    sley_status st = atomic_load(&devices) > 0 ? SLEY_OK : load_driver();
    pthread_mutex_unlock(&lock);
    if (st == SLEY_OK)
        *count = atomic_load(&devices);
    return st;
}

static sley_status find_device(CUdevice *handle, int device)
{
    int count = 0;
    sley_status st = cuda_count(&count);
    if (st != SLEY_OK)
        return st;
    if (device < 0 || device >= count || driver.device(handle, device) != CUDA_SUCCESS)
        return sley_fail(SLEY_EINVAL, "device is %d, but this process sees GPUs 0 to %d", device,
                         count - 1);
    return SLEY_OK;
}

/* A driver that does not know the attribute does not offer the feature. */
static bool offers(CUdevice handle, CUdevice_attribute attribute)
{
    int value = 0;
    return driver.attribute(&value, attribute, handle) == CUDA_SUCCESS && value != 0;
}

sley_status cuda_describe(struct sley_gpu_facts *facts, int device)
{
    CUdevice handle = 0;
    struct cudaDeviceProp found;
    sley_status st = find_device(&handle, device);
    if (st == SLEY_OK)
        st = cuda_check(cudaGetDeviceProperties(&found, device), "describe the GPU");
    if (st != SLEY_OK)
        return st;
    *facts = (struct sley_gpu_facts){
        .memory_bytes = (int64_t)found.totalGlobalMem,
        .device = device,
        .major = found.major,
        .minor = found.minor,
        .multiprocessors = found.multiProcessorCount,
        .block_threads = found.maxThreadsPerBlock,
        .cumem = offers(handle, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED),
        .dma_buf = offers(handle, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED),
        .multicast = offers(handle, CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED)};
    memcpy(facts->name, found.name, strnlen(found.name, sizeof facts->name - 1));
    memcpy(facts->uuid, &found.uuid, sizeof facts->uuid);
    st = cuda_check(cudaDeviceGetPCIBusId(facts->bus_id, sizeof facts->bus_id, device),
                    "find the GPU's bus id");
    for (char *letter = facts->bus_id; *letter; letter++)
        *letter = (char)tolower(*letter); /* as in sysfs */
    return st;
}

/* The primary context is the one that the runtime, and so the program, uses. It is kept. */
static sley_status find_context(CUcontext *context, int device)
{
    if (device >= 0 && device < SLEY_MAX_DEVICES && (*context = atomic_load(&contexts[device])))
        return SLEY_OK;
    CUdevice handle = 0;
    sley_status st = find_device(&handle, device);
    if (st != SLEY_OK)
        return st;
    CUresult result = driver.retain(context, handle);
    if (result != CUDA_SUCCESS)
        return sley_fail(result == CUDA_ERROR_OUT_OF_MEMORY ? SLEY_ENOMEM : SLEY_ESYSTEM,
                         "cannot make a context on GPU %d: CUDA driver error %d", device, result);
    atomic_store(&contexts[device], *context);
    return SLEY_OK;
}

sley_status cuda_enter(int device)
{
    CUcontext context = NULL;
    sley_status st = find_context(&context, device);
    if (st != SLEY_OK)
        return st;
    CUresult result = driver.push(context);
    if (result != CUDA_SUCCESS)
        return sley_fail(SLEY_ESYSTEM, "cannot use GPU %d: CUDA driver error %d", device, result);
    return SLEY_OK;
}

void cuda_leave(void)
{
    CUcontext context = NULL;
    driver.pop(&context);
}

/* NVML comes with the driver, and sees the GPUs that CUDA_VISIBLE_DEVICES hides. Some toolkits
 * lack its header. */
#define NVML_P2P_CAPS_INDEX_NVLINK 2

static struct {
    int (*init)(void);
    int (*device)(const char *bus_id, void **device);
    int (*link)(void *device, void *other, int capability, int *status);
    bool usable;
} nvml;

static void load_nvml(void)
{
    const struct cuda_symbol symbols[] = {{"nvmlInit_v2", &nvml.init},
                                          {"nvmlDeviceGetHandleByPciBusId_v2", &nvml.device},
                                          {"nvmlDeviceGetP2PStatus", &nvml.link}};
    nvml.usable =
        cuda_load("libnvidia-ml.so.1", symbols, SLEY_COUNT(symbols)) == SLEY_OK && nvml.init() == 0;
}

bool cuda_has_nvlink(const char *bus_id, const char *other_bus_id)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_nvml);
    void *device = NULL;
    void *other = NULL;
    int status = -1;
    return nvml.usable && nvml.device(bus_id, &device) == 0 &&
           nvml.device(other_bus_id, &other) == 0 &&
           nvml.link(device, other, NVML_P2P_CAPS_INDEX_NVLINK, &status) == 0 && status == 0;
}
