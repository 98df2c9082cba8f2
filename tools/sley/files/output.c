#include "files/output.h"

#include "files/formats.h"
#include "files/paths.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#define MAX_LINKS 40

/* A file being written beside its target. Where the file system allows, it has no name until it
 * is complete, so that not even SIGKILL leaves it behind. */
struct draft {
    struct pool pool;
    const char *target;
    const char *name;
    const char *leftover; /* `name`, while a file has it */
    int fd;
    sigset_t callers_mask;
};

static sley_status fail_to_write(const char *path, int error)
{
    return sley_fail(SLEY_ESYSTEM, "cannot write %s: %s", path, strerror(error));
}

/* Unlike realpath(), this accepts a link to a file that does not exist yet. */
static const char *follow_links(struct pool *pool, const char *path)
{
    for (int i = 0; path && i < MAX_LINKS; i++) {
        char target[PATH_MAX] = "";
        if (readlink(path, target, sizeof target - 1) < 0)
            break;
        path = path_beside(pool, *target == '/' ? "" : path, target);
    }
    return path;
}

/* These return 0 or an errno. A draft is closed even if it failed to open. */

static int draft_open(struct draft *draft, const char *path)
{
    *draft = (struct draft){.fd = -1};
    signal(SIGXFSZ, SIG_IGN); /* A file size limit then gives an error. */
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &draft->callers_mask);

    unsigned long long random = 0;
    if (getentropy(&random, sizeof random) != 0)
        return errno;
    char name[32];
    snprintf(name, sizeof name, ".sley-%016llx", random);
    draft->target = follow_links(&draft->pool, path);
    draft->name = draft->target ? path_beside(&draft->pool, draft->target, name) : NULL;
    const char *folder = draft->name ? path_beside(&draft->pool, draft->target, ".") : NULL;
    if (!folder)
        return ENOMEM;
    if (access("/proc/self/fd", F_OK) == 0) /* through which it gets its name */
        draft->fd = open(folder, O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
    if (draft->fd < 0) {
        draft->fd = open(draft->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        draft->leftover = draft->fd >= 0 ? draft->name : NULL;
    }
    return draft->fd < 0 ? errno : 0;
}

static int draft_publish(struct draft *draft)
{
    struct stat old;
    if (stat(draft->target, &old) == 0)
        fchmod(draft->fd, old.st_mode & 0777);
    if (fsync(draft->fd) != 0 && errno != EINVAL)
        return errno;
    char self[32];
    snprintf(self, sizeof self, "/proc/self/fd/%d", draft->fd);
    if (!draft->leftover && linkat(AT_FDCWD, self, AT_FDCWD, draft->name, AT_SYMLINK_FOLLOW) != 0)
        return errno;
    draft->leftover = rename(draft->name, draft->target) != 0 ? draft->name : NULL;
    return draft->leftover ? errno : 0;
}

static void draft_close(struct draft *draft)
{
    if (draft->fd >= 0)
        close(draft->fd);
    if (draft->leftover)
        unlink(draft->leftover);
    pool_release(&draft->pool);
    sigprocmask(SIG_SETMASK, &draft->callers_mask, NULL);
}

static int write_parts(int fd, const struct bytes parts[2])
{
    for (int i = 0; i < 2; i++) {
        for (size_t done = 0; done < parts[i].size;) {
            ssize_t written = write(fd, parts[i].data + done, parts[i].size - done);
            if (written < 0)
                return errno;
            done += (size_t)written;
        }
    }
    return 0;
}

static int replace_file(const char *path, const struct bytes parts[2])
{
    struct draft draft;
    int error = draft_open(&draft, path);
    if (!error)
        error = write_parts(draft.fd, parts);
    if (!error)
        error = draft_publish(&draft);
    draft_close(&draft);
    return error;
}

static int write_device(const char *path, const struct bytes parts[2])
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd < 0)
        return errno;
    int error = write_parts(fd, parts);
    close(fd);
    return error;
}

static int rehearse(const char *path, int64_t bytes)
{
    struct draft draft;
    int error = draft_open(&draft, path);
    if (!error && fallocate(draft.fd, 0, 0, max64(bytes, 1)) != 0 &&
        (errno == ENOSPC || errno == EDQUOT || errno == EFBIG))
        error = errno;
    draft_close(&draft);
    return error;
}

sley_status output_check(const char *path, int64_t bytes, const struct inputs *inputs)
{
    struct stat status;
    bool exists = stat(path, &status) == 0;
    if (!exists && errno != ENOENT)
        return fail_to_write(path, errno);
    if (exists && S_ISDIR(status.st_mode))
        return fail_to_write(path, EISDIR);
    if (exists && inputs_include(inputs, &status))
        return sley_fail(SLEY_EINVAL, "%s is also an input, which the result would replace", path);
    if (fnmatch("*.np[yz]", path, 0) == 0)
        return sley_fail(SLEY_EINVAL, "the result is a safetensors file, so %s would mislead",
                         path);
    if (exists && access(path, W_OK) != 0)
        return fail_to_write(path, errno);
    int error = exists && !S_ISREG(status.st_mode) ? 0 : rehearse(path, bytes);
    return error ? fail_to_write(path, error) : SLEY_OK;
}

static sley_status write_file(const char *path, const struct bytes parts[2])
{
    struct stat status;
    bool device = stat(path, &status) == 0 && !S_ISREG(status.st_mode);
    int error = device ? write_device(path, parts) : replace_file(path, parts);
    return error ? fail_to_write(path, error) : SLEY_OK;
}

sley_status output_write_text(const char *path, const char *text)
{
    return write_file(path, (struct bytes[2]){{(const void *)text, strlen(text)}});
}

sley_status output_write(const char *path, const char *name, const sley_tensor *view)
{
    if (host_is_big_endian())
        return sley_fail(SLEY_EUNSUPPORTED, "a big-endian machine cannot write safetensors");
    size_t bytes = (size_t)view_count(view, view->ndim) * sley_dtype_size(view->dtype);
    struct bytes parts[2] = {{0}, {view->data, bytes}};
    struct pool pool = {0};
    sley_status st = safetensors_header(&parts[0], &pool, name, view);
    if (st == SLEY_OK)
        st = write_file(path, parts);
    pool_release(&pool);
    return st;
}
