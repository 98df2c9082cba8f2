#include "device/pointer.h"

#include "base/error.h"

#include <sley/cuda.h>

#include <dlfcn.h>
#include <link.h>
#include <stdatomic.h>
#include <string.h>

/* From the driver's interface, whose numbers are permanent. */
enum {
    ATTRIBUTE_MEMORY_TYPE = 2,
    ATTRIBUTE_IS_MANAGED = 8,
    ATTRIBUTE_DEVICE_ORDINAL = 9
};

enum memory_type {
    PAGEABLE,
    PINNED,
    DEVICE
};

typedef int query_fn(unsigned count, int *attributes, void **values, unsigned long long pointer);

static int count_loads(struct dl_phdr_info *info, size_t size, void *loads)
{
    (void)size;
    *(unsigned long long *)loads = info->dlpi_adds;
    return 1;
}

/* Looking for a library that is not there searches the disk, so it is done only when the process
 * has loaded something new. */
static query_fn *find_query(void)
{
    static _Atomic(query_fn *) found;
    static _Atomic unsigned long long loads_searched;
    query_fn *query = atomic_load(&found);
    if (query)
        return query;
    unsigned long long loads = 0;
    dl_iterate_phdr(count_loads, &loads);
    if (loads == atomic_load(&loads_searched))
        return atomic_load(&found);
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    void *symbol = driver ? dlsym(driver, "cuPointerGetAttributes") : NULL;
    memcpy(&query, &symbol, sizeof query);
    if (query)
        atomic_store(&found, query);
    atomic_store(&loads_searched, loads);
    return query;
}

/* A driver that nobody has initialized gives an error, and has no memory. */
static enum memory_type type_of(uintptr_t address, int *device)
{
    query_fn *query = find_query();
    unsigned type = PAGEABLE;
    int attributes[] = {ATTRIBUTE_MEMORY_TYPE, ATTRIBUTE_DEVICE_ORDINAL};
    if (!query || query(2, attributes, (void *[]){&type, device}, address) != 0)
        return PAGEABLE;
    return type > PINNED ? DEVICE : (enum memory_type)type;
}

sley_memory sley_pointer_memory(const void *pointer, int *device)
{
    int ordinal = 0;
    bool on_device = type_of((uintptr_t)pointer, &ordinal) == DEVICE;
    if (device)
        *device = on_device ? ordinal : 0;
    return on_device ? SLEY_MEMORY_CUDA : SLEY_MEMORY_HOST;
}

/* For an address in device memory. The host and every GPU can use managed memory. */
static bool is_managed(uintptr_t address)
{
    unsigned managed = 0;
    return find_query()(1, (int[]){ATTRIBUTE_IS_MANAGED}, (void *[]){&managed}, address) == 0 &&
           managed;
}

sley_status sley_device_check_host(uintptr_t address, const char *name)
{
    int device = 0;
    if (type_of(address, &device) != DEVICE || is_managed(address))
        return SLEY_OK;
    return sley_fail(SLEY_EINVAL,
                     "%s is on GPU %d, so the call needs a stream from sley_stream_wrap_cuda()",
                     name, device);
}

sley_status sley_device_check_span(int device, struct sley_span span, const char *name)
{
    if (span.low == span.high)
        return SLEY_OK;
    int ordinal = 0;
    enum memory_type type = type_of(span.low, &ordinal);
    if (type == PAGEABLE)
        return sley_fail(SLEY_EINVAL,
                         "%s is not in device or pinned memory, as a CUDA stream needs", name);
    if (type == DEVICE && ordinal != device && !is_managed(span.low))
        return sley_fail(SLEY_EINVAL, "%s is on GPU %d, but the rank's is %d", name, ordinal,
                         device);
    if (type_of(span.high - 1, &ordinal) != type)
        return sley_fail(SLEY_EINVAL, "%s reaches past its memory: it spans %zu bytes", name,
                         (size_t)(span.high - span.low));
    return SLEY_OK;
}
