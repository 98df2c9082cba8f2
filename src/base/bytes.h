/* Bytes that have come from another host, and may have any length and alignment. */
#ifndef SLEY_BASE_BYTES_H
#define SLEY_BASE_BYTES_H

#include <stdbool.h>
#include <string.h>

/* Copy them to `value`, if there are just as many as it takes. */
static inline bool sley_read_exactly(void *value, size_t bytes, const void *data, size_t given)
{
    if (given == bytes)
        memcpy(value, data, bytes);
    return given == bytes;
}

#endif
