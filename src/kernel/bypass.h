/* Copies whose stores go past the caches, which saves reading the lines that they replace. */
#ifndef SLEY_KERNEL_BYPASS_H
#define SLEY_KERNEL_BYPASS_H

#include <stddef.h>

/* As memcpy(). Other threads need not see the bytes until this one has called the fence. */
void sley_bypass_copy(void *dst, const void *src, size_t bytes);
void sley_bypass_fence(void);

#endif
