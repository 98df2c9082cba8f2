/* Seeded random numbers, and reference conversions that share no code with the library. */
#ifndef TEST_VALUES_H
#define TEST_VALUES_H

#include <sley/tensor.h>

/* The generator's state is any 64-bit seed. */
uint64_t random_bits(uint64_t *state);
int64_t random_between(uint64_t *state, int64_t low, int64_t high); /* both included */
double random_real(uint64_t *state);                                /* in [-1, 1) */

/* Element `index` of a floating array of any alignment. A store rounds once, to
 * nearest even, and writes a NaN as the positive quiet one. */
double load_real(const void *data, sley_dtype dtype, int64_t index);
void store_real(void *data, sley_dtype dtype, int64_t index, double value);

/* The largest relative error of one such rounding. */
double unit_roundoff(sley_dtype dtype);

/* `bytes` of memory that end at an unreadable page, and their release. */
void *guarded_alloc(size_t bytes);
void guarded_free(void *memory, size_t bytes);

#endif
