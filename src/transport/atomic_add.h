/* What a put with atomic add does where it lands. */
#ifndef SLEY_TRANSPORT_ATOMIC_ADD_H
#define SLEY_TRANSPORT_ATOMIC_ADD_H

#include "kernel/family.h"

#include <sley/tensor.h>

/* Add `bytes` of elements to `dst`, which is aligned to their type, each atomically. It takes no
 * lock, so a rank that stops or dies half-way holds up no other. */
void sley_atomic_add(const struct sley_family *family, void *dst, const void *src, size_t bytes,
                     sley_dtype dtype);

#endif
