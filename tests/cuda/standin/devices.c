/* Devices and contexts, as the driver, the runtime and NVML show them. */
#include "inside.h"

#include <cuda.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_DEPTH 4

static char contexts[STANDIN_DEVICES];
static _Thread_local int stack[MAX_DEPTH], depth;
static _Atomic pid_t owner; /* the process that initialized CUDA */

void die(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("CUDA stand-in: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    abort();
}

void *allocate(size_t bytes)
{
    void *memory = calloc(1, bytes);
    REQUIRE(memory, "out of memory");
    return memory;
}

static bool is_device(int device)
{
    REQUIRE(!owner || owner == getpid(), "CUDA was initialized before a fork");
    owner = getpid();
    return device >= 0 && device < STANDIN_DEVICES;
}

int current_device(void)
{
    REQUIRE(depth > 0, "the thread has no current device");
    return stack[depth - 1];
}

/* Small blocks keep the tests quick. */
int block_limit(void)
{
    const char *text = getenv("STANDIN_BLOCK_THREADS");
    return text ? (int)strtol(text, NULL, 10) : 32;
}

bool can_reach(int device, int other)
{
    return device == other || (device < 3 && other < 3);
}

cudaError_t cudaGetDeviceCount(int *count)
{
    *count = STANDIN_DEVICES;
    return is_device(0) ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaSetDevice(int device)
{
    if (!is_device(device))
        return cudaErrorInvalidDevice;
    depth += depth == 0;
    stack[depth - 1] = device;
    return cudaSuccess;
}

cudaError_t cudaGetDevice(int *device)
{
    *device = current_device();
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device)
{
    *properties = (struct cudaDeviceProp){.name = "Stand-in",
                                          .uuid = {{'G', (char)device}},
                                          .totalGlobalMem = 1 << 30,
                                          .major = 9,
                                          .multiProcessorCount = STANDIN_MULTIPROCESSORS,
                                          .maxThreadsPerBlock = block_limit()};
    return is_device(device) ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t cudaDeviceGetPCIBusId(char *text, int size, int device)
{
    snprintf(text, size, "00FE:A%d:00.0", device);
    return is_device(device) ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t cudaGetLastError(void)
{
    return cudaSuccess;
}

const char *cudaGetErrorName(cudaError_t error)
{
    static _Thread_local char name[32];
    snprintf(name, sizeof name, "error %d", (int)error);
    return name;
}

const char *cudaGetErrorString(cudaError_t error)
{
    return error == cudaErrorMemoryAllocation ? "out of memory" : "the stand-in refuses";
}

CUresult cuDeviceGet(CUdevice *handle, int device)
{
    *handle = device;
    return is_device(device) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    if (attribute == CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED)
        *value = 1;
    else if (attribute == CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED)
        *value = device < 2;
    else
        return CUDA_ERROR_INVALID_VALUE; /* as from an older driver */
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    REQUIRE(is_device(device), "no such device");
    *context = (CUcontext)&contexts[device];
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context)
{
    REQUIRE(depth < MAX_DEPTH, "contexts are pushed and not popped");
    stack[depth++] = (int)((char *)context - contexts);
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    if (depth == 0)
        return CUDA_ERROR_INVALID_CONTEXT;
    *device = current_device();
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
    *context = (CUcontext)&contexts[current_device()];
    depth--;
    return CUDA_SUCCESS;
}

int nvmlInit_v2(void);
int nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, void **device);
int nvmlDeviceGetP2PStatus(void *device, void *other, int capability, int *status);

int nvmlInit_v2(void)
{
    return 0;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, void **device)
{
    *device = &contexts[bus_id[strlen("00fe:a")] - '0'];
    return 0;
}

int nvmlDeviceGetP2PStatus(void *device, void *other, int capability, int *status)
{
    const int nvlink = 2;
    const int not_supported = 5;
    REQUIRE(capability == nvlink, "NVML was asked of something other than NVLink");
    *status = (char *)device - contexts < 2 && (char *)other - contexts < 2 ? 0 : not_supported;
    return 0;
}
