#include "layer/random.h"

#define CHUNK 1024

/* The sum of the four 16-bit parts of a SplitMix64 output. */
float random_normal(uint64_t *state)
{
    uint64_t bits = *state += UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    bits ^= bits >> 31;
    int sum =
        (uint16_t)bits + (uint16_t)(bits >> 16) + (uint16_t)(bits >> 32) + (uint16_t)(bits >> 48);
    const float sqrt_3 = 1.7320508F;
    return (float)(sum - 2 * UINT16_MAX) * (sqrt_3 / 65536);
}

void *random_values(struct pool *pool, uint64_t *state, sley_dtype dtype, int64_t count,
                    float scale)
{
    size_t size = sley_dtype_size(dtype);
    char *values = pool_alloc(pool, count, size);
    for (int64_t done = 0; values && done < count; done += CHUNK) {
        float chunk[CHUNK];
        size_t length = (size_t)min64(CHUNK, count - done);
        for (size_t i = 0; i < length; i++)
            chunk[i] = random_normal(state) * scale;
        if (sley_convert(values + done * size, dtype, chunk, SLEY_F32, length) != SLEY_OK)
            return NULL;
    }
    return values;
}
