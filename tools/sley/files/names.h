/* Choosing tensors by name. */
#ifndef SLEY_TOOL_FILES_NAMES_H
#define SLEY_TOOL_FILES_NAMES_H

#include "files/array.h"

/* Find the arrays that `pattern` picks, and write their indices in the natural order of their
 * names, where 2 comes before 10. The pattern is a name, or else a glob; null picks a lone array.
 * `picked` has room for all.
 *
 * Returns how many there are. If none, the last error suggests names, and lacks its subject. */
int64_t names_pick(int64_t *picked, const struct arrays *arrays, const char *pattern);

#endif
