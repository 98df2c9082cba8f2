/* Tensors from the files that a user names. */
#ifndef SLEY_TOOL_FILES_INPUT_H
#define SLEY_TOOL_FILES_INPUT_H

#include "files/array.h"

#include <sys/stat.h>

/* Files that have been read. They stay mapped until `pool` is released. */
struct inputs {
    struct pool *pool;
    const char *default_pattern; /* for a FILE with none; null takes only a lone tensor */
    struct input_file *files;
};

/* The tensors that FILE[:GLOB] names, in natural order: at least one, each of a floating type and
 * with at most SLEY_MAX_DIMS dimensions. Of a sharded model, only the shards that hold them are
 * opened. */
sley_status inputs_select(struct inputs *inputs, struct arrays *selected, const char *text);

/* Whether the file that `status` describes is one of them. */
bool inputs_include(const struct inputs *inputs, const struct stat *status);

#endif
