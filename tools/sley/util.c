#include "util.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

/* From this size on, memory is mapped: aligned to a page, and backed by huge ones if possible. */
#define MAP_FROM 65536

struct pool_block {
    struct pool_block *next;
    void *mapping; /* null if the memory follows instead */
    size_t mapped_bytes;
    max_align_t memory[];
};

double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

void append(char *text, size_t size, const char *format, ...)
{
    size_t used = strlen(text);
    va_list args;
    va_start(args, format);
    vsnprintf(text + used, size - used, format, args);
    va_end(args);
}

static struct pool_block *add_block(struct pool *pool, size_t bytes)
{
    struct pool_block *block = calloc(1, sizeof *block + bytes);
    if (!block) {
        sley_fail(SLEY_ENOMEM, "out of memory");
        return NULL;
    }
    block->next = pool->blocks;
    pool->blocks = block;
    return block;
}

static void *add_mapping(struct pool *pool, size_t bytes, int protection, int flags, int fd)
{
    struct pool_block *block = add_block(pool, 0);
    if (!block)
        return NULL;
    block->mapped_bytes = bytes ? bytes : 1;
    void *mapping = mmap(NULL, block->mapped_bytes, protection, flags, fd, 0);
    if (mapping == MAP_FAILED) {
        sley_fail(SLEY_ENOMEM, "cannot map %s%zu bytes: %s", bytes == INT64_MAX ? "over " : "",
                  bytes, strerror(errno));
        return NULL;
    }
    block->mapping = mapping;
    return mapping;
}

void *pool_alloc(struct pool *pool, int64_t count, size_t size)
{
    size_t bytes = (size_t)times(count, (int64_t)size);
    if (bytes < MAP_FROM) {
        struct pool_block *block = add_block(pool, bytes);
        return block ? block->memory : NULL;
    }
    void *memory =
        add_mapping(pool, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    if (memory)
        madvise(memory, bytes, MADV_HUGEPAGE);
    return memory;
}

void *pool_alloc_shared(struct pool *pool, int64_t count, size_t size)
{
    return add_mapping(pool, (size_t)times(count, (int64_t)size), PROT_READ | PROT_WRITE,
                       MAP_SHARED | MAP_ANONYMOUS, -1);
}

const void *pool_map(struct pool *pool, int fd, size_t bytes)
{
    return add_mapping(pool, bytes, PROT_READ, MAP_PRIVATE, fd);
}

char *pool_printf(struct pool *pool, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    int64_t size = max64(vsnprintf(NULL, 0, format, args), 0) + 1;
    va_end(args);
    char *text = pool_alloc(pool, size, 1);
    if (!text)
        return NULL;
    va_start(args, format);
    vsnprintf(text, (size_t)size, format, args);
    va_end(args);
    return text;
}

void pool_release(struct pool *pool)
{
    while (pool->blocks) {
        struct pool_block *block = pool->blocks;
        pool->blocks = block->next;
        if (block->mapping)
            munmap(block->mapping, block->mapped_bytes);
        free(block);
    }
}

sley_status set_variables(const char *const (*variables)[2], size_t count, bool replace)
{
    for (size_t i = 0; i < count; i++) {
        if (!variables[i][1] || setenv(variables[i][0], variables[i][1], replace) != 0)
            return sley_fail(SLEY_ENOMEM, "there is no memory to set %s", variables[i][0]);
    }
    return SLEY_OK;
}
