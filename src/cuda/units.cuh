/* Reading and writing the caller's buffers a unit at a time, whatever their alignment and length.
 */
#ifndef SLEY_CUDA_UNITS_CUH
#define SLEY_CUDA_UNITS_CUH

#include "device/layout.h"

#include <sley/device.cuh>

#ifdef __CUDACC__
#define UNROLL _Pragma("unroll")
#else
#define UNROLL
#endif

namespace
{

/* Indexed only by constants, once loops are unrolled, so that it stays in registers. */
struct Unit {
    uint32_t word[4];
};

/* These bypass the first-level cache: no data is read twice, and peers write some of it. */
__device__ inline Unit load_unit(const char *base, int64_t index)
{
    uint4 v = __ldcg((const uint4 *)base + index);
    return {{v.x, v.y, v.z, v.w}};
}

__device__ inline void store_unit(char *base, int64_t index, Unit unit)
{
    __stcg((uint4 *)base + index, uint4{unit.word[0], unit.word[1], unit.word[2], unit.word[3]});
}

/* The first `bytes` of a unit; the rest is zero. */
__device__ __noinline__ Unit load_ragged(const char *at, int bytes)
{
    Unit unit = {};
    UNROLL
    for (int w = 0; w < 4; w++) {
        if ((uintptr_t)at % 4 == 0 && 4 * w + 4 <= bytes) {
            unit.word[w] = __ldcg((const unsigned *)at + w);
            continue;
        }
        for (int b = 0; b < 4 && 4 * w + b < bytes; b++)
            unit.word[w] |= (uint32_t)__ldcg((const unsigned char *)at + 4 * w + b) << 8 * b;
    }
    return unit;
}

__device__ __noinline__ void store_ragged(char *at, int bytes, Unit unit)
{
    UNROLL
    for (int w = 0; w < 4; w++) {
        if ((uintptr_t)at % 4 == 0 && 4 * w + 4 <= bytes) {
            __stcg((unsigned *)at + w, unit.word[w]);
            continue;
        }
        for (int b = 0; b < 4 && 4 * w + b < bytes; b++)
            __stcg((unsigned char *)at + 4 * w + b, (unsigned char)(unit.word[w] >> 8 * b));
    }
}

__device__ inline bool has_unit(const sley_device_span &span, int64_t index)
{
    return index * SLEY_UNIT < span.bytes;
}

/* For a unit that the span has, at least in part. */
__device__ inline Unit load_unit(const sley_device_span &span, int64_t index)
{
    int64_t left = span.bytes - index * SLEY_UNIT;
    if ((uintptr_t)span.data % SLEY_UNIT == 0 && left >= SLEY_UNIT)
        return load_unit(span.data, index);
    return load_ragged(span.data + index * SLEY_UNIT, left < SLEY_UNIT ? (int)left : SLEY_UNIT);
}

__device__ inline void store_unit(const sley_device_span &span, int64_t index, Unit unit)
{
    int64_t left = span.bytes - index * SLEY_UNIT;
    if ((uintptr_t)span.data % SLEY_UNIT == 0 && left >= SLEY_UNIT)
        store_unit(span.data, index, unit);
    else
        store_ragged(span.data + index * SLEY_UNIT, left < SLEY_UNIT ? (int)left : SLEY_UNIT, unit);
}

__device__ inline int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

} // namespace

#endif
