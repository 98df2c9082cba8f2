/* Readers of the file formats. They see only bytes, and trust none of them.
 *
 * Results point into those bytes and into `pool`. A failure's message lacks its subject, the
 * file's name: "is truncated: ...". */
#ifndef SLEY_TOOL_FILES_FORMATS_H
#define SLEY_TOOL_FILES_FORMATS_H

#include "files/array.h"

/* The limit of the safetensors format, applied to an index too. */
#define MAX_JSON_BYTES 100000000

struct bytes {
    const char *data;
    size_t size;
};

enum format {
    FORMAT_SAFETENSORS,
    FORMAT_INDEX,
    FORMAT_NPY
};

/* What a file holds. An index has only the names of its tensors, and the shard that holds each. */
struct contents {
    enum format format;
    struct arrays arrays;
    const char **shards;
};

/* Tell the format from the bytes, since names mislead, and read it. For a file of any other kind
 * the message says what it is and what to do. */
sley_status contents_read(struct contents *contents, struct pool *pool, struct bytes file);

sley_status npy_read(struct contents *contents, struct pool *pool, struct bytes file);
sley_status safetensors_read(struct contents *contents, struct pool *pool, struct bytes file);
sley_status safetensors_read_index(struct contents *contents, struct pool *pool, struct bytes file);

/* What comes before the data in a safetensors file of one dense tensor. */
sley_status safetensors_header(struct bytes *header, struct pool *pool, const char *name,
                               const sley_tensor *view);

/* The little-endian number in `count` bytes. */
static inline uint64_t little_endian(const char *bytes, size_t count)
{
    uint64_t number = 0;
    while (count > 0)
        number = number << 8 | (unsigned char)bytes[--count];
    return number;
}

#endif
