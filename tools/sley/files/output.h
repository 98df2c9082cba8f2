/* Writing one tensor as a safetensors file. */
#ifndef SLEY_TOOL_FILES_OUTPUT_H
#define SLEY_TOOL_FILES_OUTPUT_H

#include "files/input.h"

/* Fail now if output_write() would: for want of a folder, a permission or `bytes` of space. Also
 * refuses to replace one of `inputs`. Changes nothing. */
sley_status output_check(const char *path, int64_t bytes, const struct inputs *inputs);

/* Replace `path`, or the file that it links to, in one step. After a failure it is as it was, and
 * nothing else is left. A device or a pipe is simply written to. `view` is dense. */
sley_status output_write(const char *path, const char *name, const sley_tensor *view);

/* The same for a string. */
sley_status output_write_text(const char *path, const char *text);

#endif
