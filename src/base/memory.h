/* Private memory, with failures that say how much was needed. */
#ifndef SLEY_BASE_MEMORY_H
#define SLEY_BASE_MEMORY_H

#include <sley/core.h>

/* Zeroed memory aligned to SLEY_APART, for free(). Null means SLEY_ENOMEM, with the last error
 * set: it gives the bytes, and `what` they were for. */
void *sley_alloc(size_t bytes, const char *what);

/* The same in fresh pages, huge ones where the system grants them. */
void *sley_pages_alloc(size_t bytes, const char *what);
void sley_pages_free(void *pages, size_t bytes);

/* Give back all but the first `kept` of their `bytes`, which is their size from then on. */
void sley_pages_trim(void *pages, size_t bytes, size_t kept);

#endif
