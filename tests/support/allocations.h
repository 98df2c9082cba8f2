/* A program that links allocations.c stands in front of the C library's allocators to count their
 * calls, so it cannot run under a sanitizer. */
#ifndef TEST_ALLOCATIONS_H
#define TEST_ALLOCATIONS_H

#include <stdatomic.h>

extern atomic_long allocations;

/* The shared memory that this process has touched. */
long shared_kib(void);

#endif
