#include "kernel/bypass.h"

#include "base/util.h"

#include <string.h>

#if defined(__x86_64__)
#include <emmintrin.h>

/* Memory sets the pace, so SSE2, which every such CPU has, is as fast as anything wider. */
void sley_bypass_copy(void *dst, const void *src, size_t bytes)
{
    char *to = dst;
    const char *from = src;
    size_t done = (size_t)sley_min(-(uintptr_t)dst % SLEY_LINE, (int64_t)bytes);
    memcpy(to, from, done);
    for (; done + SLEY_LINE <= bytes; done += SLEY_LINE) {
        for (size_t i = 0; i < SLEY_LINE; i += sizeof(__m128i))
            _mm_stream_si128((void *)(to + done + i),
                             _mm_loadu_si128((const void *)(from + done + i)));
    }
    memcpy(to + done, from + done, bytes - done);
}

void sley_bypass_fence(void)
{
    _mm_sfence();
}

#else

/* Arm cores detect a run of whole lines, and stop allocating them, by themselves. */
void sley_bypass_copy(void *dst, const void *src, size_t bytes)
{
    memcpy(dst, src, bytes);
}

void sley_bypass_fence(void)
{
}

#endif
