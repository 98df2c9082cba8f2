/* Device memory has addresses that the host cannot touch. Its bytes lie a fixed distance away, in a
 * memfd that other processes can import. Addresses are never used twice. */
#include "inside.h"

#include <cuda.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#define SPACE ((size_t)1 << 35)
#define GRANULE ((size_t)1 << 20)
#define MAX_BYTES ((size_t)1 << 30)
#define MAX_PINNED 256
#define POISON 0xa5

struct allocation {
    char *start;
    size_t bytes;
    int device, fd;
    int importer; /* the device that it was imported to, or -1 */
};

struct handle {
    pid_t pid;
    int fd, device;
    size_t bytes;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(char *) space;
static size_t used;
static _Atomic(struct allocation *) granules[SPACE / GRANULE];
static atomic_bool enabled[STANDIN_DEVICES][STANDIN_DEVICES];
static struct {
    _Atomic(char *) start;
    _Atomic size_t bytes;
} pinned[MAX_PINNED];

static struct allocation *find(const void *address)
{
    size_t offset = (uintptr_t)address - (uintptr_t)space;
    struct allocation *found = space && offset < SPACE ? granules[offset / GRANULE] : NULL;
    return found && (size_t)((const char *)address - found->start) < found->bytes ? found : NULL;
}

static int find_pinned(const void *address, size_t bytes)
{
    for (int i = 0; i < MAX_PINNED && pinned[i].start; i++) {
        size_t offset = (uintptr_t)address - (uintptr_t)pinned[i].start;
        if (offset < pinned[i].bytes && bytes <= pinned[i].bytes - offset)
            return i;
    }
    return -1;
}

const void *allocation_of(const void *address)
{
    return find(address);
}

enum memory_kind kind_of(const void *address)
{
    return find(address) ? ON_DEVICE : find_pinned(address, 1) >= 0 ? PINNED : PAGEABLE;
}

void *resolve(int device, const void *address, size_t bytes)
{
    const struct allocation *found = find(address);
    if (!found) {
        REQUIRE(find_pinned(address, bytes) >= 0,
                "a GPU touched %p, which is pageable, freed or past an allocation", address);
        return (void *)address;
    }
    REQUIRE(bytes <= (size_t)(found->start + found->bytes - (const char *)address),
            "%zu bytes at %p run past their allocation", bytes, address);
    REQUIRE(found->importer >= 0 ? found->importer == device
                                 : found->device == device || enabled[device][found->device],
            "GPU %d touched memory of GPU %d without peer access", device, found->device);
    return (char *)address + SPACE;
}

static void set_granules(const struct allocation *allocation, struct allocation *value)
{
    for (size_t at = 0; at < allocation->bytes; at += GRANULE)
        granules[(allocation->start + at - space) / GRANULE] = value;
}

static void *place(struct allocation given)
{
    struct allocation *allocation = allocate(sizeof *allocation);
    pthread_mutex_lock(&lock);
    if (!space)
        space =
            mmap(NULL, 2 * SPACE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    given.start = space + used;
    used += (given.bytes / GRANULE + 2) * GRANULE;
    REQUIRE(space != MAP_FAILED && used <= SPACE, "out of addresses");
    pthread_mutex_unlock(&lock);
    REQUIRE(mmap(given.start + SPACE, given.bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                 given.fd, 0) != MAP_FAILED,
            "cannot map device memory");
    *allocation = given;
    set_granules(allocation, allocation);
    return given.start;
}

static void release(struct allocation *allocation)
{
    set_granules(allocation, NULL);
    REQUIRE(mmap(allocation->start + SPACE, allocation->bytes, PROT_NONE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0) != MAP_FAILED,
            "cannot unmap device memory");
    close(allocation->fd);
    free(allocation);
}

cudaError_t cudaMalloc(void **memory, size_t bytes)
{
    int device = current_device();
    cudaError_t error = bytes > MAX_BYTES ? cudaErrorMemoryAllocation : forbid_in_capture();
    if (error != cudaSuccess)
        return error;
    int fd = memfd_create("gpu", MFD_CLOEXEC);
    REQUIRE(bytes > 0 && fd >= 0 && ftruncate(fd, (off_t)bytes) == 0, "cannot make device memory");
    *memory = place((struct allocation){NULL, bytes, device, fd, -1});
    memset((char *)*memory + SPACE, POISON, bytes);
    return cudaSuccess;
}

/* An importer holds a shared lock. One that has just died may take a moment to lose it. */
static bool is_imported(const struct allocation *allocation)
{
    for (int tries = 0; tries < 500; tries++, usleep(10000)) {
        if (flock(allocation->fd, LOCK_EX | LOCK_NB) == 0)
            return false;
    }
    return true;
}

cudaError_t cudaFree(void *memory)
{
    struct allocation *found = find(memory);
    cudaError_t error = forbid_in_capture();
    if (error != cudaSuccess)
        return error;
    REQUIRE(found && found->start == memory && found->importer < 0, "a bad cudaFree()");
    REQUIRE(!is_imported(found), "memory was freed while another process had it imported");
    synchronize(current_device());
    release(found);
    return cudaSuccess;
}

cudaError_t cudaHostAlloc(void **memory, size_t bytes, unsigned flags)
{
    current_device();
    REQUIRE(flags & cudaHostAllocMapped, "pinned memory is not mapped");
    cudaError_t error = forbid_in_capture();
    if (error != cudaSuccess)
        return error;
    *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pthread_mutex_lock(&lock);
    int i = 0;
    while (i < MAX_PINNED && pinned[i].bytes != 0)
        i++;
    REQUIRE(*memory != MAP_FAILED && i < MAX_PINNED, "cannot pin memory");
    pinned[i].start = memset(*memory, POISON, bytes);
    pinned[i].bytes = bytes;
    pthread_mutex_unlock(&lock);
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void *memory)
{
    int i = find_pinned(memory, 1);
    REQUIRE(i >= 0 && pinned[i].start == memory, "a bad cudaFreeHost()");
    synchronize(current_device());
    munmap(memory, atomic_exchange(&pinned[i].bytes, 0));
    return cudaSuccess;
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags)
{
    int device = current_device();
    if (flags != 0 || peer == device)
        return cudaErrorInvalidDevice;
    if (!can_reach(device, peer))
        return cudaErrorPeerAccessUnsupported;
    return atomic_exchange(&enabled[device][peer], true) ? cudaErrorPeerAccessAlreadyEnabled
                                                         : cudaSuccess;
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *memory)
{
    const struct allocation *found = find(memory);
    REQUIRE(found && found->start == memory && found->device == current_device(), "a bad export");
    memcpy(handle, &(struct handle){getpid(), found->fd, found->device, found->bytes},
           sizeof(struct handle));
    return cudaSuccess;
}

cudaError_t cudaIpcOpenMemHandle(void **memory, cudaIpcMemHandle_t given, unsigned flags)
{
    struct handle handle;
    memcpy(&handle, &given, sizeof handle);
    REQUIRE(flags == cudaIpcMemLazyEnablePeerAccess && handle.pid != getpid(), "a bad import");
    if (!can_reach(current_device(), handle.device))
        return cudaErrorPeerAccessUnsupported;
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", handle.pid, handle.fd);
    int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return cudaErrorMapBufferObjectFailed;
    flock(fd, LOCK_SH);
    *memory = place((struct allocation){NULL, handle.bytes, handle.device, fd, current_device()});
    return cudaSuccess;
}

cudaError_t cudaIpcCloseMemHandle(void *memory)
{
    struct allocation *found = find(memory);
    REQUIRE(found && found->start == memory && found->importer == current_device(), "a bad close");
    release(found);
    return cudaSuccess;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **values,
                                CUdeviceptr pointer)
{
    const void *address = (const void *)pointer; // NOLINT(performance-no-int-to-ptr)
    const struct allocation *found = find(address);
    for (unsigned i = 0; i < count; i++) {
        if (attributes[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
            *(unsigned *)values[i] = found                        ? CU_MEMORYTYPE_DEVICE
                                     : kind_of(address) == PINNED ? CU_MEMORYTYPE_HOST
                                                                  : 0;
        else if (attributes[i] == CU_POINTER_ATTRIBUTE_IS_MANAGED)
            *(unsigned *)values[i] = 0;
        else if (attributes[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
            *(int *)values[i] = found ? found->device : CU_DEVICE_INVALID;
        else
            return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

struct copy {
    char *dst;
    const char *src; /* null to fill with `value` */
    size_t dst_pitch, src_pitch, width, rows;
    int value;
    bool pageable_dst, pageable_src;
};

static void run_copy(int device, const void *data)
{
    const struct copy *copy = data;
    for (size_t row = 0; row < copy->rows; row++) {
        char *dst = copy->dst + row * copy->dst_pitch;
        dst = copy->pageable_dst ? dst : resolve(device, dst, copy->width);
        if (!copy->src) {
            memset(dst, copy->value, copy->width);
            continue;
        }
        const char *src = copy->src + row * copy->src_pitch;
        src = copy->pageable_src ? src : resolve(device, src, copy->width);
        REQUIRE(dst + copy->width <= src || src + copy->width <= dst, "a copy overlaps itself");
        memcpy(dst, src, copy->width);
    }
}

/* A copy with pageable memory may wait for its stream. */
cudaError_t cudaMemcpy2DAsync(void *dst, size_t dst_pitch, const void *src, size_t src_pitch,
                              size_t width, size_t rows, enum cudaMemcpyKind kind,
                              cudaStream_t stream)
{
    REQUIRE(kind == cudaMemcpyDefault, "only the default kind of copy is known");
    if (width > dst_pitch || width > src_pitch)
        return cudaErrorInvalidPitchValue;
    struct copy copy = {dst,
                        src,
                        dst_pitch,
                        src_pitch,
                        width,
                        rows,
                        0,
                        kind_of(dst) == PAGEABLE,
                        kind_of(src) == PAGEABLE};
    cudaError_t error = width > 0 ? enqueue(stream, run_copy, &copy, sizeof copy) : cudaSuccess;
    bool waits = error == cudaSuccess && (copy.pageable_dst || copy.pageable_src);
    return waits ? cudaStreamSynchronize(stream) : error;
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t bytes, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    return cudaMemcpy2DAsync(dst, bytes, src, bytes, bytes, 1, kind, stream);
}

cudaError_t cudaMemsetAsync(void *dst, int value, size_t bytes, cudaStream_t stream)
{
    struct copy fill = {dst, .width = bytes, .rows = bytes > 0, .value = value};
    return enqueue(stream, run_copy, &fill, sizeof fill);
}
