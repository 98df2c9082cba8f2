#include "flight/attach.h"

#include "cli.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The ranks of a host all hold the one segment, which is read once. */
struct seen {
    struct seen *next;
    ino_t inode;
};

static int parent_of(int pid)
{
    char text[512];
    snprintf(text, sizeof text, "/proc/%d/stat", pid);
    FILE *file = fopen(text, "re");
    const char *name_end = file && fgets(text, sizeof text, file) ? strrchr(text, ')') : NULL;
    if (file)
        fclose(file);
    return name_end && strlen(name_end) > 4 ? (int)strtol(name_end + 4, NULL, 10) : 0;
}

static bool is_wanted(int pid, const int *pids, int count)
{
    for (int depth = 0; count > 0 && pid > 0 && depth < 1000; depth++, pid = parent_of(pid)) {
        for (int i = 0; i < count; i++) {
            if (pids[i] == pid)
                return true;
        }
    }
    return count == 0;
}

static sley_status read_segment(struct records *records, struct seen **seen, const char *path)
{
    struct stat file;
    if (stat(path, &file) != 0)
        return SLEY_OK; /* it has just been closed */
    for (const struct seen *each = *seen; each; each = each->next) {
        if (each->inode == file.st_ino)
            return SLEY_OK;
    }
    struct seen *entry = pool_alloc(&records->pool, 1, sizeof *entry);
    if (!entry)
        return SLEY_ENOMEM;
    *entry = (struct seen){*seen, file.st_ino};
    *seen = entry;
    char *json = NULL;
    sley_status st = sley_flight_read(&json, path);
    if (st == SLEY_OK)
        st = records_add(records, json, strlen(json), path);
    free(json);
    /* One that is only just being made, or is going, is no news. */
    if (st == SLEY_EMISMATCH)
        cli_say("%s", sley_last_error());
    return st == SLEY_ENOMEM ? st : SLEY_OK;
}

static sley_status read_process(struct records *records, struct seen **seen, int pid)
{
    char path[320];
    snprintf(path, sizeof path, "/proc/%d/fd", pid);
    DIR *descriptors = opendir(path);
    if (!descriptors)
        return SLEY_OK;
    sley_status st = SLEY_OK;
    for (const struct dirent *entry; st == SLEY_OK && (entry = readdir(descriptors));) {
        char target[32] = "";
        snprintf(path, sizeof path, "/proc/%d/fd/%s", pid, entry->d_name);
        if (readlink(path, target, sizeof target - 1) > 0 &&
            strncmp(target, "/memfd:sley ", 12) == 0)
            st = read_segment(records, seen, path);
    }
    closedir(descriptors);
    return st;
}

sley_status records_attach(struct records *records, const int *pids, int count)
{
    for (int i = 0; i < count; i++) {
        char path[64];
        snprintf(path, sizeof path, "/proc/%d/fd", pids[i]);
        if (access(path, R_OK) != 0)
            return sley_fail(SLEY_EINVAL,
                             errno == ENOENT ? "there is no process %d"
                                             : "process %d is not this user's to look into",
                             pids[i]);
    }
    DIR *processes = opendir("/proc");
    if (!processes)
        return sley_fail(SLEY_ESYSTEM, "cannot list /proc: %s", strerror(errno));
    struct seen *seen = NULL;
    sley_status st = SLEY_OK;
    for (const struct dirent *entry; st == SLEY_OK && (entry = readdir(processes));) {
        int pid = (int)strtol(entry->d_name, NULL, 10);
        if (pid > 0 && is_wanted(pid, pids, count))
            st = read_process(records, &seen, pid);
    }
    closedir(processes);
    return st;
}
