#include "base/error.h"
#include "base/fpmode.h"
#include "base/tensor.h"
#include "kernel/reduce.h"

#include <math.h>
#include <string.h>

/* Conversions to and from fp64 pass through fp32, this many elements at a time. */
#define CHUNK 512

/* Among the types narrower than fp64, a conversion is the sum of one source. */
static void convert_short(const struct sley_family *family, void *dst, sley_dtype dst_dtype,
                          const void *src, sley_dtype src_dtype, size_t count)
{
    sley_reduce_local(family, &(struct sley_reduction){.dst = dst,
                                                       .dst_dtype = dst_dtype,
                                                       .src_dtype = src_dtype,
                                                       .op = SLEY_SUM,
                                                       .sources = 1,
                                                       .src = &src,
                                                       .count = count});
}

/* Truncate, and set the last bit if anything was lost. Rounding that to a narrower type gives what
 * rounding `value` would; rounding to nearest twice can land on a false tie. */
static float round_to_odd(double value)
{
    float nearest = (float)value;
    uint32_t bits;
    memcpy(&bits, &nearest, sizeof bits);
    bits -= fabs((double)nearest) > fabs(value);
    bits |= (double)nearest != value;
    memcpy(&nearest, &bits, sizeof bits);
    return nearest;
}

static void narrow_chunk(const struct sley_family *family, char *dst, sley_dtype dst_dtype,
                         const char *src, size_t count)
{
    float singles[CHUNK];
    for (size_t i = 0; i < count; i++) {
        double value;
        memcpy(&value, src + i * sizeof value, sizeof value);
        singles[i] = dst_dtype == SLEY_F32 ? (float)value : round_to_odd(value);
    }
    convert_short(family, dst, dst_dtype, singles, SLEY_F32, count);
}

static void widen_chunk(const struct sley_family *family, char *dst, const char *src,
                        sley_dtype src_dtype, size_t count)
{
    float singles[CHUNK];
    convert_short(family, singles, SLEY_F32, src, src_dtype, count);
    for (size_t i = 0; i < count; i++) {
        double value = singles[i];
        memcpy(dst + i * sizeof value, &value, sizeof value);
    }
}

static void convert(const struct sley_family *family, char *dst, sley_dtype dst_dtype,
                    const char *src, sley_dtype src_dtype, size_t count)
{
    size_t dst_size = sley_dtype_size(dst_dtype);
    size_t src_size = sley_dtype_size(src_dtype);
    if (dst_dtype == src_dtype) {
        memcpy(dst, src, count * dst_size);
        return;
    }
    if (dst_dtype != SLEY_F64 && src_dtype != SLEY_F64) {
        convert_short(family, dst, dst_dtype, src, src_dtype, count);
        return;
    }
    for (size_t i = 0; i < count; i += CHUNK) {
        size_t length = count - i < CHUNK ? count - i : CHUNK;
        if (src_dtype == SLEY_F64)
            narrow_chunk(family, dst + i * dst_size, dst_dtype, src + i * src_size, length);
        else
            widen_chunk(family, dst + i * dst_size, src + i * src_size, src_dtype, length);
    }
}

static sley_status check_buffer(const char *name, const void *data, sley_dtype dtype, size_t count,
                                struct sley_span *span)
{
    if (!sley_dtype_is_real(dtype))
        return sley_fail(SLEY_EINVAL, "%s is %s; only floating types can be converted", name,
                         sley_dtype_name(dtype));
    if (count > (size_t)SLEY_MAX_EXTENT / sley_dtype_size(dtype))
        return sley_fail(SLEY_EINVAL, "%s cannot hold %zu elements: the limit is 2^56 bytes", name,
                         count);
    if (!data && count > 0)
        return sley_fail_null(name);
    *span = (struct sley_span){(uintptr_t)data, (uintptr_t)data + count * sley_dtype_size(dtype)};
    return SLEY_OK;
}

sley_status sley_convert(void *dst, sley_dtype dst_dtype, const void *src, sley_dtype src_dtype,
                         size_t count)
{
    struct sley_span written = {0}, read = {0};
    sley_status status = check_buffer("dst", dst, dst_dtype, count, &written);
    if (status == SLEY_OK)
        status = check_buffer("src", src, src_dtype, count, &read);
    if (status != SLEY_OK || count == 0)
        return status;
    if (sley_spans_overlap(written, read))
        return sley_fail(SLEY_EINVAL, "dst overlaps src");

    const struct sley_family *family;
    status = sley_family_get(&family);
    if (status != SLEY_OK)
        return status;
    sley_fpmode mode = sley_fpmode_enter();
    convert(family, dst, dst_dtype, src, src_dtype, count);
    sley_fpmode_leave(mode);
    return SLEY_OK;
}
