/* Private memory that is counted, and freed all at once with its owner. */
#ifndef SLEY_BASE_POOL_H
#define SLEY_BASE_POOL_H

#include <sley/core.h>

#include <stdatomic.h>

/* Zeroed memory is an empty pool. */
struct sley_pool {
    _Atomic(struct sley_pool_block *) blocks;
    _Atomic int64_t bytes;
};

/* As sley_alloc(). A large block is in fresh pages, as from sley_pages_alloc(). Thread-safe. */
void *sley_pool_alloc(struct sley_pool *pool, size_t bytes, const char *what);

void sley_pool_release(struct sley_pool *pool);

#endif
