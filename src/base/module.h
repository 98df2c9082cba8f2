/* The shared libraries that Sley loads on demand. They are never unloaded. */
#ifndef SLEY_BASE_MODULE_H
#define SLEY_BASE_MODULE_H

#include <sley/core.h>

/* Load `file` and find `name` in it. A file name with no slash is looked for in the folder "sley"
 * beside libsley, and then by the dynamic linker. SLEY_EUNSUPPORTED says why it cannot be had. */
sley_status sley_module_symbol(void **symbol, const char *file, const char *name);

#endif
