/* Put ahead of CUDA C++, so that the host's compiler takes it. Global memory can be reached only
 * through the functions here, which check every access; a plain load or store faults. */
#ifndef STANDIN_GRID_H
#define STANDIN_GRID_H

#include "standin.h"

#include <cstring>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#undef __shared__
#undef __launch_bounds__
#undef __noinline__
#define __shared__ static thread_local /* a block has a thread of the host to itself */
#define __launch_bounds__(...)
#define __noinline__ inline

#define threadIdx (standin_whereabouts()->thread)
#define blockIdx (standin_whereabouts()->block)
#define blockDim (standin_whereabouts()->threads)
#define gridDim (standin_whereabouts()->blocks)

template <typename Argument> void standin_call(void (*kernel)(Argument), const void *argument)
{
    kernel(*(const Argument *)argument);
}

template <typename Argument> constexpr size_t standin_bytes(void (*)(Argument))
{
    return sizeof(Argument);
}

template <auto KERNEL>
standin_kernel standin_kernel_of = {
    [](const void *argument) { standin_call(KERNEL, argument); }, standin_bytes(KERNEL), {}};

#define KERNEL_HANDLE(name) ((const void *)&standin_kernel_of<name>)

inline void __syncthreads()
{
    standin_barrier(0);
}

#define __syncthreads_or standin_barrier

template <typename T> T __ldcg(const T *address)
{
    T value;
    standin_load(&value, address, sizeof value);
    return value;
}

#define __ldcv __ldcg
#define __ldg __ldcg

template <typename T> void __stcg(T *address, T value)
{
    standin_store(address, &value, sizeof value);
}

template <typename To, typename From> To standin_bits(From value)
{
    To bits;
    static_assert(sizeof bits == sizeof value);
    std::memcpy(&bits, &value, sizeof bits);
    return bits;
}

#define __uint_as_float standin_bits<float, unsigned>
#define __float_as_uint standin_bits<unsigned, float>
#define __longlong_as_double standin_bits<double, long long>
#define __double_as_longlong standin_bits<long long, double>

/* What <sley/device.cuh> has as PTX. */
#define sley_device_now_ns standin_now_ns
#define sley_device_load standin_load_word
#define sley_device_acquire standin_load_word
#define sley_device_store(word, value) standin_store_word(word, value, false)
#define sley_device_release(word, value) standin_store_word(word, value, true)
#define sley_device_add standin_add_word

#endif
