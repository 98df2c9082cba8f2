#include "support/values.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

uint64_t random_bits(uint64_t *state)
{
    uint64_t z = *state += 0x9e3779b97f4a7c15U; /* SplitMix64 */
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9U;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebU;
    return z ^ (z >> 31);
}

int64_t random_between(uint64_t *state, int64_t low, int64_t high)
{
    return low + (int64_t)(random_bits(state) % (uint64_t)(high - low + 1));
}

double random_real(uint64_t *state)
{
    return (double)(random_bits(state) >> 11) * 0x1p-52 - 1;
}

static int short_fraction_bits(sley_dtype dtype)
{
    if (dtype == SLEY_F8E4M3 || dtype == SLEY_F8E5M2)
        return dtype == SLEY_F8E4M3 ? 3 : 2;
    return dtype == SLEY_F16 ? 10 : 7;
}

double unit_roundoff(sley_dtype dtype)
{
    int fraction = dtype == SLEY_F64 ? 52 : dtype == SLEY_F32 ? 23 : short_fraction_bits(dtype);
    return ldexp(1, -fraction - 1);
}

static double decode_short(unsigned bits, int fraction)
{
    int top = (1 << (15 - fraction)) - 1;
    int exponent = (int)(bits >> fraction) & top;
    unsigned mantissa = bits & ((1U << fraction) - 1);
    double magnitude;
    if (exponent == top)
        magnitude = mantissa ? NAN : INFINITY;
    else if (exponent == 0)
        magnitude = ldexp(mantissa, 1 - top / 2 - fraction);
    else
        magnitude = ldexp(mantissa + (1U << fraction), exponent - top / 2 - fraction);
    return bits & 0x8000 ? -magnitude : magnitude;
}

static uint16_t encode_short(double value, int fraction)
{
    int top = (1 << (15 - fraction)) - 1;
    long infinity = (long)top << fraction;
    if (isnan(value))
        return (uint16_t)(infinity | 1 << (fraction - 1));
    long bits = infinity;
    if (!isinf(value)) {
        int lowest = 1 - top / 2;
        int exponent = value == 0 || ilogb(value) < lowest ? lowest : ilogb(value);
        /* A mantissa that rounds up to the next power of two carries into the exponent. */
        bits = ((long)(exponent - lowest) << fraction) +
               lrint(ldexp(fabs(value), fraction - exponent));
    }
    return (uint16_t)((bits < infinity ? bits : infinity) | (signbit(value) ? 0x8000 : 0));
}

/* By the OCP formats' definitions: e4m3 spends only its last pattern on NaN, and has no infinity.
 */
static double decode_byte(unsigned bits, sley_dtype dtype)
{
    if (dtype == SLEY_F8E5M2)
        return decode_short(bits << 8, 10);
    int exponent = (int)(bits >> 3 & 15);
    double magnitude = exponent == 0 ? ldexp(bits & 7, -9) : ldexp(8 + (bits & 7), exponent - 10);
    return (bits & 0x7f) == 0x7f ? NAN : bits & 0x80 ? -magnitude : magnitude;
}

/* Search for the nearest pattern. e5m2's infinity stands where 65536 would. */
static uint8_t encode_byte(double value, sley_dtype dtype)
{
    if (isnan(value))
        return dtype == SLEY_F8E4M3 ? 0x7f : 0x7e;
    unsigned bits = 0;
    for (; bits < (dtype == SLEY_F8E4M3 ? 0x7eU : 0x7cU); bits++) {
        double middle = (decode_byte(bits, dtype) + fmin(decode_byte(bits + 1, dtype), 65536)) / 2;
        if (fabs(value) < middle || (fabs(value) == middle && bits % 2 == 0))
            break;
    }
    return (uint8_t)(bits | (signbit(value) ? 0x80 : 0));
}

double load_real(const void *data, sley_dtype dtype, int64_t index)
{
    const char *bytes = data;
    if (dtype == SLEY_F64) {
        double value;
        memcpy(&value, bytes + index * 8, 8);
        return value;
    }
    if (dtype == SLEY_F32) {
        float value;
        memcpy(&value, bytes + index * 4, 4);
        return value;
    }
    if (dtype == SLEY_F8E4M3 || dtype == SLEY_F8E5M2)
        return decode_byte((uint8_t)bytes[index], dtype);
    uint16_t bits;
    memcpy(&bits, bytes + index * 2, 2);
    return decode_short(bits, short_fraction_bits(dtype));
}

void store_real(void *data, sley_dtype dtype, int64_t index, double value)
{
    char *bytes = data;
    if (isnan(value))
        value = NAN;
    if (dtype == SLEY_F64) {
        memcpy(bytes + index * 8, &value, 8);
    } else if (dtype == SLEY_F32) {
        float single = (float)value;
        memcpy(bytes + index * 4, &single, 4);
    } else if (dtype == SLEY_F8E4M3 || dtype == SLEY_F8E5M2) {
        bytes[index] = (char)encode_byte(value, dtype);
    } else {
        uint16_t bits = encode_short(value, short_fraction_bits(dtype));
        memcpy(bytes + index * 2, &bits, 2);
    }
}

static size_t whole_pages(size_t bytes)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    return (bytes + page - 1) / page * page;
}

void *guarded_alloc(size_t bytes)
{
    size_t span = whole_pages(bytes);
    char *base = mmap(NULL, span + whole_pages(1), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base == MAP_FAILED || mprotect(base + span, whole_pages(1), PROT_NONE) != 0)
        abort();
    return base + span - bytes;
}

void guarded_free(void *memory, size_t bytes)
{
    size_t span = whole_pages(bytes);
    munmap((char *)memory + bytes - span, span + whole_pages(1));
}
