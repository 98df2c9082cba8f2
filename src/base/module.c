#include "base/module.h"

#include "base/error.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char folder[PATH_MAX];

/* Now, since the library's path may be relative to a folder that the program later leaves. */
__attribute__((constructor)) static void find_folder(void)
{
    Dl_info self;
    if (dladdr(folder, &self) && realpath(self.dli_fname, folder))
        *strrchr(folder, '/') = '\0';
}

sley_status sley_module_symbol(void **symbol, const char *file, const char *name)
{
    char beside[2 * PATH_MAX];
    snprintf(beside, sizeof beside, "%s/sley/%s", folder, file);
    const char *path = !strchr(file, '/') && access(beside, F_OK) == 0 ? beside : file;
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return sley_fail(SLEY_EUNSUPPORTED, "cannot load %s: %s", file, dlerror());
    *symbol = dlsym(library, name);
    return *symbol ? SLEY_OK : sley_fail(SLEY_EUNSUPPORTED, "%s does not define %s", path, name);
}
