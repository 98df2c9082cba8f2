/* Loading the module, and the public calls that only pass through to it. */
#include "device/load.h"

#include "base/error.h"
#include "base/module.h"
#include "base/settings.h"
#include "device/stream.h"

#include <sley/cuda.h>

#include <stdatomic.h>

sley_status sley_gpu_load(const struct sley_gpu **gpu)
{
    static _Atomic(const struct sley_gpu *) loaded;
    *gpu = atomic_load(&loaded);
    if (*gpu)
        return SLEY_OK;
    void *symbol = NULL;
    const char *file = sley_setting_at(SLEY_SETTING_CUDA_MODULE)->value;
    if (sley_module_symbol(&symbol, file, "sley_gpu_module") != SLEY_OK)
        return sley_fail(
            SLEY_EUNSUPPORTED,
            "there is no GPU back end, which is built where CUDA's toolkit is found: %s",
            sley_last_error());
    if (((const struct sley_gpu *)symbol)->version != SLEY_GPU_VERSION)
        return sley_fail(SLEY_EUNSUPPORTED, "%s was built for another version of Sley", file);
    *gpu = symbol;
    atomic_store(&loaded, *gpu);
    return SLEY_OK;
}

sley_status sley_gpu_enter(const struct sley_gpu **gpu, int device)
{
    sley_status st = sley_gpu_load(gpu);
    return st == SLEY_OK ? (*gpu)->enter(device) : st;
}

sley_status sley_cuda_device_count(int *count)
{
    const struct sley_gpu *gpu = NULL;
    sley_status st = count ? sley_gpu_load(&gpu) : sley_fail_null("count");
    return st == SLEY_OK ? gpu->count(count) : st;
}

sley_status sley_cuda_alloc(void **pointer, int device, size_t bytes)
{
    const struct sley_gpu *gpu = NULL;
    sley_status st = pointer ? sley_gpu_enter(&gpu, device) : sley_fail_null("pointer");
    if (st != SLEY_OK)
        return st;
    void *memory = NULL;
    st = gpu->alloc(&memory, bytes > 0 ? bytes : 1, false);
    gpu->leave();
    if (st == SLEY_OK)
        *pointer = memory;
    return st;
}

sley_status sley_cuda_free(void *pointer)
{
    int device = 0;
    if (!pointer)
        return SLEY_OK;
    if (sley_pointer_memory(pointer, &device) != SLEY_MEMORY_CUDA)
        return sley_fail(SLEY_EINVAL, "%p is not in device memory", pointer);
    const struct sley_gpu *gpu = NULL;
    sley_status st = sley_gpu_enter(&gpu, device);
    if (st != SLEY_OK)
        return st;
    st = gpu->free(pointer, false);
    gpu->leave();
    return st;
}

sley_status sley_cuda_copy(void *dst, const void *src, size_t bytes, sley_stream *stream)
{
    if (!sley_stream_backend(stream))
        return sley_fail(SLEY_EINVAL, "stream must come from sley_stream_wrap_cuda()");
    if (bytes == 0)
        return SLEY_OK;
    if (!dst || !src)
        return sley_fail_null(dst ? "src" : "dst");
    const struct sley_cuda_stream *wrapper = sley_cuda_stream(stream);
    const struct sley_gpu *gpu = NULL;
    sley_status st = sley_gpu_enter(&gpu, wrapper->device);
    if (st != SLEY_OK)
        return st;
    st = gpu->copy(&(struct sley_gpu_copy){dst, src, (int64_t)bytes, .rows = 1}, wrapper->handle);
    gpu->leave();
    return st;
}
