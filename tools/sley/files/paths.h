/* From what a user typed to the file that is meant. */
#ifndef SLEY_TOOL_FILES_PATHS_H
#define SLEY_TOOL_FILES_PATHS_H

#include "util.h"

struct location {
    const char *path;
    const char *pattern; /* null if there is none */
};

/* Split FILE[:PATTERN], either of which may hold colons, and replace a model's folder by its
 * index or its one safetensors file. */
sley_status path_locate(struct location *location, struct pool *pool, const char *text);

/* The path of `name` in the folder that holds `path`, without following a link at `path`. */
char *path_beside(struct pool *pool, const char *path, const char *name);

#endif
