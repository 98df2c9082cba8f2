#include "base/pool.h"

#include "base/memory.h"
#include "base/util.h"

#include <stdlib.h>

#define LARGE_BYTES 65536

struct sley_pool_block {
    struct sley_pool_block *next;
    void *pages; /* of a large block; a small one is in `data` */
    size_t bytes;
    _Alignas(SLEY_APART) char data[];
};

void *sley_pool_alloc(struct sley_pool *pool, size_t bytes, const char *what)
{
    bool large = bytes >= LARGE_BYTES;
    struct sley_pool_block *block = sley_alloc(sizeof *block + (large ? 0 : bytes), what);
    if (!block)
        return NULL;
    block->bytes = bytes;
    block->pages = large ? sley_pages_alloc(bytes, what) : NULL;
    if (large && !block->pages) {
        free(block);
        return NULL;
    }
    block->next = atomic_exchange(&pool->blocks, block);
    atomic_fetch_add(&pool->bytes, (int64_t)bytes);
    return large ? block->pages : block->data;
}

void sley_pool_release(struct sley_pool *pool)
{
    struct sley_pool_block *block = atomic_exchange(&pool->blocks, NULL);
    while (block) {
        struct sley_pool_block *next = block->next;
        sley_pages_free(block->pages, block->bytes);
        free(block);
        block = next;
    }
    atomic_store(&pool->bytes, 0);
}
