#include "comm/watch/dump.h"

#include "base/file.h"
#include "base/log.h"
#include "base/settings.h"
#include "comm/phase.h"
#include "comm/watch/report.h"

#include <sley/watch.h>

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define PREFIX "sley-flight-"
#define KEPT_SECONDS (14 * 24 * 3600)

static pthread_once_t once = PTHREAD_ONCE_INIT;
static char usual_folder[PATH_MAX - 128];

static void find_folder(void)
{
    const char *state = getenv("XDG_STATE_HOME");
    const char *home = getenv("HOME");
    if (state && *state == '/')
        snprintf(usual_folder, sizeof usual_folder, "%s/sley", state);
    else if (home && *home == '/')
        snprintf(usual_folder, sizeof usual_folder, "%s/.local/state/sley", home);
}

const char *sley_flight_folder(void)
{
    const char *named = sley_setting_text(SLEY_SETTING_FLIGHT_DIR);
    if (*named)
        return strcmp(named, "off") == 0 ? NULL : named;
    pthread_once(&once, find_folder);
    return *usual_folder ? usual_folder : NULL;
}

/* Null comes with the last error. */
static char *report(const struct sley_control *control, int size, int64_t now)
{
    char *text = NULL;
    size_t bytes = 0;
    FILE *out = open_memstream(&text, &bytes);
    if (out)
        sley_report_write(out, control, size, now);
    if (out && fclose(out) == 0)
        return text;
    free(text);
    sley_fail(SLEY_ENOMEM, "out of memory for a flight record");
    return NULL;
}

/* Whole or not at all. Takes the text. */
static sley_status save(char *text, const char *path)
{
    if (!text)
        return SLEY_ENOMEM;
    char draft[PATH_MAX + 32];
    snprintf(draft, sizeof draft, "%s.%d.part", path, gettid());
    bool fits = strlen(text) <= sley_file_limit();
    errno = EFBIG;
    FILE *out = fits ? fopen(draft, "wxe") : NULL;
    bool good = out && fputs(text, out) >= 0;
    good = out && fclose(out) == 0 && good && rename(draft, path) == 0;
    sley_status st = good ? SLEY_OK : sley_fail_errno(errno, "cannot write %s", path);
    if (out && !good)
        unlink(draft);
    free(text);
    return st;
}

static void make_folders(const char *folder)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/", folder);
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
}

/* Only in the folder that nobody chose. */
static void remove_old_records(const char *folder)
{
    DIR *listing = folder == usual_folder ? opendir(folder) : NULL;
    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        struct stat file;
        if (strncmp(entry->d_name, PREFIX, strlen(PREFIX)) == 0 &&
            fstatat(dirfd(listing), entry->d_name, &file, AT_SYMLINK_NOFOLLOW) == 0 &&
            time(NULL) - file.st_mtime > KEPT_SECONDS)
            unlinkat(dirfd(listing), entry->d_name, 0);
    }
    closedir(listing);
}

void sley_dump_failure(struct sley_control *control, int rank)
{
    const char *folder = sley_flight_folder();
    if (!folder || !atomic_load(&control->started) || atomic_load(&control->failed_by) == 0 ||
        atomic_exchange(&control->vigil.dumped, true))
        return;
    struct sley_error callers = *sley_error_last();
    char *text = report(control, (int)control->size, sley_now_ns());
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/" PREFIX "%016" PRIx64 "-%d.json", folder, control->job.name,
             control->hosts.host_of[rank]);
    make_folders(folder);
    if (save(text, path) == SLEY_OK)
        sley_log(SLEY_LOG_INFO, "the flight record is in %s", path);
    else
        sley_log(folder == usual_folder ? SLEY_LOG_INFO : SLEY_LOG_WARN, "%s", sley_last_error());
    remove_old_records(folder);
    sley_error_raise(&callers);
}

sley_status sley_comm_dump(const sley_comm *comm, const char *path)
{
    if (!path)
        return sley_fail_null("path");
    if (strnlen(path, PATH_MAX) == PATH_MAX)
        return sley_fail(SLEY_EINVAL, "path is longer than %d bytes", PATH_MAX - 1);
    sley_status st = sley_comm_check_started(comm);
    if (st != SLEY_OK)
        return st;
    /* The lock keeps the control block mapped. */
    sley_handles_lock();
    st = sley_comm_check_handle(comm);
    char *text = st == SLEY_OK ? report(comm->control, comm->size, sley_now_ns()) : NULL;
    sley_handles_unlock();
    return st == SLEY_OK ? save(text, path) : st;
}

static sley_status check_block(const struct sley_control *head, off_t file_bytes, const char *path)
{
    if (memcmp(head->magic, SLEY_CONTROL_MAGIC, sizeof head->magic) != 0)
        return sley_fail(SLEY_EINVAL, "%s is not the shared memory of a communicator", path);
    if (head->version != SLEY_CONTROL_VERSION || head->member_bytes != sizeof(struct sley_member) ||
        head->member_offset != offsetof(struct sley_control, members))
        return sley_fail(SLEY_EMISMATCH, "%s belongs to another version of Sley than this one, %s",
                         path, sley_version());
    if (head->size < 1 || head->size > SLEY_MAX_RANKS ||
        sley_control_bytes((int)head->size) > file_bytes)
        return sley_fail(SLEY_EINVAL, "the control block in %s is damaged", path);
    return SLEY_OK;
}

/* How far a time namespace puts ahead the clock of the process whose /proc/PID/fd has `link`. */
static int64_t clock_offset_ns(const char *link)
{
    static const char name[] = "monotonic";
    const char *slash = strrchr(link, '/');
    char text[PATH_MAX];
    snprintf(text, sizeof text, "%.*s../timens_offsets", slash ? (int)(slash + 1 - link) : 0, link);
    FILE *file = fopen(text, "re");
    bool known = file && fgets(text, sizeof text, file) && strncmp(text, name, strlen(name)) == 0;
    if (file)
        fclose(file);
    if (!known)
        return 0;
    char *rest = NULL;
    int64_t seconds = strtoll(text + strlen(name), &rest, 10);
    return seconds * 1000000000 + strtoll(rest, NULL, 10);
}

static sley_status read_segment(char **json, int fd, const char *path)
{
    struct stat file;
    /* The seal keeps the file from shrinking under the mapping. */
    int seals = fcntl(fd, F_GET_SEALS);
    if (fstat(fd, &file) != 0 || seals < 0 || !(seals & F_SEAL_SHRINK) ||
        file.st_size < sley_control_bytes(1))
        return sley_fail(SLEY_EINVAL, "%s is not the shared memory of a communicator", path);
    size_t bytes = sley_min(file.st_size, sley_control_bytes(SLEY_MAX_RANKS));
    struct sley_control *control = mmap(NULL, bytes, PROT_READ, MAP_SHARED, fd, 0);
    if (control == MAP_FAILED)
        return sley_fail_errno(errno, "cannot map %s", path);
    sley_status st = check_block(control, file.st_size, path);
    int64_t lead_ns = clock_offset_ns(path) - clock_offset_ns("/proc/self/fd/");
    char *text =
        st == SLEY_OK ? report(control, (int)control->size, sley_now_ns() + lead_ns) : NULL;
    munmap(control, bytes);
    if (text)
        *json = text;
    return text || st != SLEY_OK ? st : SLEY_ENOMEM;
}

sley_status sley_flight_read(char **json, const char *segment)
{
    if (!json || !segment)
        return sley_fail_null(json ? "segment" : "json");
    int fd = open(segment, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return sley_fail_errno(errno, "cannot open %s", segment);
    sley_status st = read_segment(json, fd, segment);
    close(fd);
    return st;
}
