#include "files/input.h"

#include "cli.h"
#include "files/formats.h"
#include "files/names.h"
#include "files/paths.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

struct input_file {
    struct input_file *next;
    const char *path;
    struct stat status;
    struct contents contents;
};

static sley_status fail_to_open(const char *path, int error)
{
    char target[PATH_MAX] = "";
    if (error == ENOENT && readlink(path, target, sizeof target - 1) > 0)
        return sley_fail(SLEY_EINVAL, "%s is a link to %s, which is missing", path, target);
    bool globbed = error == ENOENT && strchr(path, '*');
    return sley_fail(
        SLEY_ESYSTEM, "cannot open %s: %s%s", path, strerror(error),
        globbed ? "; a glob picks tensors within one file or sharded model, as FILE:GLOB" : "");
}

static sley_status read_file(struct input_file *file, struct pool *pool, int fd)
{
    if (fstat(fd, &file->status) != 0 || !S_ISREG(file->status.st_mode))
        return sley_fail(SLEY_EINVAL, "is not a regular file, so it cannot be mapped");
    size_t size = (size_t)file->status.st_size;
    const char *data = size ? pool_map(pool, fd, size) : "";
    if (!data)
        return sley_fail(SLEY_ESYSTEM, "is unreadable: %s", sley_last_error());
    return contents_read(&file->contents, pool, (struct bytes){data, size});
}

/* Null on failure. */
static struct input_file *open_file(struct inputs *inputs, const char *path)
{
    for (struct input_file *file = inputs->files; file; file = file->next) {
        if (strcmp(file->path, path) == 0)
            return file;
    }
    struct input_file *file = pool_alloc(inputs->pool, 1, sizeof *file);
    if (!file)
        return NULL;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* Opening a FIFO must not wait. */
    if (fd < 0) {
        fail_to_open(path, errno);
        return NULL;
    }
    sley_status st = read_file(file, inputs->pool, fd);
    close(fd);
    if (st != SLEY_OK) {
        sley_fail(st, "%s %s", path, sley_last_error());
        return NULL;
    }
    if (file->contents.format == FORMAT_NPY)
        file->contents.arrays.items[0].name = path;
    file->path = path;
    file->next = inputs->files;
    inputs->files = file;
    return file;
}

static sley_status fetch_from_shard(struct inputs *inputs, struct array *array,
                                    const struct input_file *index, const char *shard_name)
{
    const char *path = path_beside(inputs->pool, index->path, shard_name);
    const struct input_file *shard = path ? open_file(inputs, path) : NULL;
    if (!shard)
        return sley_fail(SLEY_EINVAL, "%s; the index names that shard for \"%.200s\"",
                         sley_last_error(), array->name);
    const struct arrays *held = &shard->contents.arrays;
    for (int64_t i = 0; shard->contents.format == FORMAT_SAFETENSORS && i < held->count; i++) {
        if (strcmp(held->items[i].name, array->name) == 0) {
            *array = held->items[i];
            return SLEY_OK;
        }
    }
    return sley_fail(SLEY_EINVAL, "%s is inconsistent: shard %s does not hold \"%.200s\"",
                     index->path, shard_name, array->name);
}

static sley_status check_usable(const struct array *array)
{
    if (array->view.dtype == SLEY_DTYPE_NONE)
        return sley_fail(SLEY_EINVAL,
                         "\"%.200s\" has type %s; convert it to bf16, fp16, fp32 or fp64",
                         array->name, array->type);
    if (array->view.ndim > SLEY_MAX_DIMS)
        return sley_fail(SLEY_EINVAL, "\"%.200s\" has %d dimensions; the limit is %d", array->name,
                         array->view.ndim, SLEY_MAX_DIMS);
    return SLEY_OK;
}

static void warn_of_lone_shard(const struct location *location)
{
    if (location->pattern && strpbrk(location->pattern, "*?[") &&
        fnmatch("*[0-9]-of-[0-9]*.safetensors", location->path, 0) == 0)
        cli_say("warning: %s is one shard; to search them all, give the index or the folder",
                location->path);
}

sley_status inputs_select(struct inputs *inputs, struct arrays *selected, const char *text)
{
    struct location location;
    sley_status st = path_locate(&location, inputs->pool, text);
    const struct input_file *file = st == SLEY_OK ? open_file(inputs, location.path) : NULL;
    if (!file)
        return SLEY_EINVAL;
    warn_of_lone_shard(&location);
    if (!location.pattern)
        location.pattern = inputs->default_pattern;

    const struct contents *contents = &file->contents;
    int64_t *picked = pool_alloc(inputs->pool, contents->arrays.count, sizeof *picked);
    if (!picked)
        return SLEY_ENOMEM;
    /* The one array of a .npy file has no name to match. */
    const char *pattern = contents->format == FORMAT_NPY ? NULL : location.pattern;
    int64_t count = names_pick(picked, &contents->arrays, pattern);
    if (count == 0)
        return sley_fail(SLEY_EINVAL, "%s %s", file->path, sley_last_error());
    if (count > SLEY_MAX_GROUPS)
        return sley_fail(SLEY_EINVAL, "%s matches %" PRId64 " tensors; the limit is %d", text,
                         count, SLEY_MAX_GROUPS);

    struct array *items = pool_alloc(inputs->pool, count, sizeof *items);
    if (!items)
        return SLEY_ENOMEM;
    for (int64_t i = 0; i < count && st == SLEY_OK; i++) {
        items[i] = contents->arrays.items[picked[i]];
        if (contents->format == FORMAT_INDEX)
            st = fetch_from_shard(inputs, &items[i], file, contents->shards[picked[i]]);
        if (st == SLEY_OK)
            st = check_usable(&items[i]);
    }
    *selected = (struct arrays){items, count};
    return st;
}

bool inputs_include(const struct inputs *inputs, const struct stat *status)
{
    for (const struct input_file *file = inputs->files; file; file = file->next) {
        if (file->status.st_dev == status->st_dev && file->status.st_ino == status->st_ino)
            return true;
    }
    return false;
}
