#include "files/paths.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

char *path_beside(struct pool *pool, const char *path, const char *name)
{
    const char *slash = strrchr(path, '/');
    return pool_printf(pool, "%.*s%s", slash ? (int)(slash + 1 - path) : 0, path, name);
}

/* The length of the longest start of `text` that ends at a colon, or at its end, and exists. If
 * none does, the last colon is taken to be the one that was meant. */
static size_t path_length(char *text)
{
    const char *last_colon = strrchr(text, ':');
    size_t guess =
        last_colon && !strchr(last_colon, '/') ? (size_t)(last_colon - text) : strlen(text);
    struct stat status;
    while (lstat(text, &status) != 0) {
        char *colon = strrchr(text, ':');
        if (!colon)
            return guess;
        *colon = '\0';
    }
    return strlen(text);
}

/* How many files in a folder match `glob`; `found` receives the path of one. */
static int find_in(const char **found, struct pool *pool, const char *folder, DIR *list,
                   const char *glob)
{
    int count = 0;
    rewinddir(list);
    for (const struct dirent *entry; (entry = readdir(list));) {
        if (fnmatch(glob, entry->d_name, FNM_PERIOD) == 0 && count++ == 0)
            *found = pool_printf(pool, "%s%s%s", folder,
                                 folder[strlen(folder) - 1] == '/' ? "" : "/", entry->d_name);
    }
    return count;
}

/* A model's folder in the Hugging Face cache keeps its files in the snapshot that a ref names. */
static const char *current_snapshot(struct pool *pool, const char *folder)
{
    const char *ref = pool_printf(pool, "%s/refs/main", folder);
    FILE *file = ref ? fopen(ref, "re") : NULL;
    if (!file)
        return folder;
    char commit[65];
    bool found = fscanf(file, "%64[0-9a-f]", commit) == 1;
    fclose(file);
    const char *snapshot = found ? pool_printf(pool, "%s/snapshots/%s", folder, commit) : NULL;
    return snapshot ? snapshot : folder;
}

static sley_status find_model(const char **path, struct pool *pool, const char *folder)
{
    /* The last is refused when it is read, with its reason. */
    static const char *const globs[] = {"model.safetensors", "model.safetensors.index.json",
                                        "*.safetensors.index.json", "*.safetensors",
                                        "pytorch_model*.bin"};
    DIR *list = opendir(folder);
    if (!list)
        return sley_fail(SLEY_ESYSTEM, "cannot open %s: %s", folder, strerror(errno));
    int count = 0;
    size_t tried = 0;
    while (count == 0 && tried < COUNT(globs))
        count = find_in(path, pool, folder, list, globs[tried++]);
    closedir(list);
    if (count == 0)
        return sley_fail(SLEY_EINVAL, "%s is a folder with no safetensors file or index", folder);
    if (count > 1 && tried < COUNT(globs))
        return sley_fail(SLEY_EINVAL,
                         "%s holds %d files like %s, and no model.safetensors.index.json; name one",
                         folder, count, globs[tried - 1]);
    return *path ? SLEY_OK : SLEY_ENOMEM;
}

sley_status path_locate(struct location *location, struct pool *pool, const char *text)
{
    char *scratch = pool_printf(pool, "%s", text);
    size_t length = scratch ? path_length(scratch) : 0;
    const char *path = scratch ? pool_printf(pool, "%.*s", (int)length, text) : NULL;
    if (!path)
        return SLEY_ENOMEM;
    *location =
        (struct location){path, text[length] && text[length + 1] ? text + length + 1 : NULL};
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISDIR(status.st_mode))
        return SLEY_OK;
    return find_model(&location->path, pool, current_snapshot(pool, path));
}
