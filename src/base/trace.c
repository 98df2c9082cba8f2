/* The file is in the Trace Event format, which Perfetto and chrome://tracing open. All the
 * processes of a job add to the one file, each in its turn under a lock. */
#include "base/trace.h"

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "base/settings.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_EVENTS (1 << 20) /* in a process, all told */
#define ARRIVALS_TRACK 0x40000000
/* A peer may have been stopped while it held the lock. */
#define LOCK_US 5000000

/* Bytes of the file whose locks stand for these. */
enum {
    WRITING,
    IN_USE
};

#define MARK "{\"traceEvents\":[{\"name\":\"sley-trace\""

static const char head[] = MARK ",\"ph\":\"M\",\"pid\":0,\"args\":{\"version\":1}}";
static const char tail[] = "\n]}\n";

struct record {
    struct sley_trace_event event;
    int64_t end_ns;
    int thread;
};

atomic_bool sley_tracing;

static struct trace {
    pthread_mutex_t lock;
    int fd;
    struct record *records;
    size_t count, room, total;
    _Atomic int64_t shift_ns;
} trace = {PTHREAD_MUTEX_INITIALIZER, .fd = -1};

static _Thread_local int thread_id;

/* The events are the parent's to write, and the locks on the file its own. */
static void forget(void)
{
    if (trace.fd >= 0)
        close(trace.fd);
    trace = (struct trace){PTHREAD_MUTEX_INITIALIZER, .fd = -1};
    thread_id = 0;
    atomic_store(&sley_tracing, false);
}

__attribute__((constructor)) static void forget_in_forked_children(void)
{
    pthread_atfork(NULL, NULL, forget);
}

/* False only if another process is in the way: a file system without locks has to do without. */
static bool set_lock(int byte, short type)
{
    struct flock range = {.l_type = type, .l_start = byte, .l_len = 1};
    return fcntl(trace.fd, F_OFD_SETLK, &range) == 0 || (errno != EAGAIN && errno != EACCES);
}

static bool may_write(void *arg)
{
    (void)arg;
    return set_lock(WRITING, F_WRLCK);
}

static sley_status take_turn(void)
{
    struct sley_wait wait = {
        .ready = may_write, .patience = SLEY_WAIT_YIELD, .timeout_us = LOCK_US};
    return sley_wait(&wait) == SLEY_OK ? SLEY_OK : (errno = EBUSY, SLEY_ETIMEDOUT);
}

static bool write_at(const char *data, size_t bytes, off_t offset)
{
    errno = EFBIG;
    if (offset + bytes > sley_file_limit())
        return false;
    while (bytes > 0) {
        ssize_t count = pwrite(trace.fd, data, bytes, offset);
        if (count < 0 && errno != EINTR)
            return false;
        count = count < 0 ? 0 : count;
        data += count;
        bytes -= count;
        offset += count;
    }
    return true;
}

/* Only an earlier trace is replaced: the name may be a mistake. */
static sley_status start_afresh(const char *path)
{
    char found[sizeof MARK - 1];
    ssize_t count = pread(trace.fd, found, sizeof found, 0);
    if (count > 0 && (count != sizeof found || memcmp(found, head, sizeof found) != 0))
        return sley_fail(SLEY_EINVAL, "SLEY_TRACE is %s, which exists and is not a trace", path);
    if (count < 0 || ftruncate(trace.fd, 0) != 0 || !write_at(head, sizeof head - 1, 0) ||
        !write_at(tail, sizeof tail - 1, sizeof head - 1))
        return sley_fail_errno(errno, "cannot write SLEY_TRACE, %s", path);
    return SLEY_OK;
}

static sley_status open_file(const char *path)
{
    trace.fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    sley_status st = SLEY_OK;
    if (trace.fd < 0 || take_turn() != SLEY_OK)
        st = sley_fail_errno(errno, "cannot open SLEY_TRACE, %s", path);
    else if (set_lock(IN_USE, F_WRLCK))
        st = start_afresh(path);
    if (st == SLEY_OK) {
        set_lock(IN_USE, F_RDLCK);
        set_lock(WRITING, F_UNLCK);
        atomic_store(&sley_tracing, true);
    } else if (trace.fd >= 0) {
        close(trace.fd);
        trace.fd = -1;
    }
    return st;
}

sley_status sley_trace_open(void)
{
    const char *path = sley_setting_text(SLEY_SETTING_TRACE);
    if (!*path)
        return SLEY_OK;
    pthread_mutex_lock(&trace.lock);
    sley_status st = trace.fd >= 0 ? SLEY_OK : open_file(path);
    pthread_mutex_unlock(&trace.lock);
    return st;
}

void sley_trace_set_shift(int64_t shift_ns)
{
    atomic_store(&trace.shift_ns, shift_ns);
}

static bool has_room(void)
{
    if (trace.count == trace.room && trace.total < MAX_EVENTS) {
        size_t room = trace.room ? 2 * trace.room : 4096;
        struct record *grown = realloc(trace.records, room * sizeof *grown);
        trace.room = grown ? room : trace.room;
        trace.records = grown ? grown : trace.records;
    }
    return trace.count < trace.room && trace.total < MAX_EVENTS;
}

void sley_trace_add(const struct sley_trace_event *event)
{
    int64_t shift = atomic_load(&trace.shift_ns);
    thread_id = thread_id ? thread_id : gettid();
    struct record record = {*event, sley_now_ns() + shift,
                            event->from ? ARRIVALS_TRACK + event->from : thread_id};
    record.event.start_ns += shift;
    pthread_mutex_lock(&trace.lock);
    if (has_room()) {
        trace.records[trace.count++] = record;
        trace.total++;
    } else if (atomic_exchange(&sley_tracing, false)) {
        sley_log(SLEY_LOG_WARN, "the trace ends here: a process keeps %zu events", trace.total);
    }
    pthread_mutex_unlock(&trace.lock);
}

/* In whole numbers, so that the program's locale cannot change the decimal point. */
static void print_time(FILE *out, const char *name, int64_t ns)
{
    ns = ns < 0 ? 0 : ns;
    fprintf(out, ",\"%s\":%" PRId64 ".%03d", name, ns / 1000, (int)(ns % 1000));
}

/* Name a track, unless one of the latest few has been the same. */
static void print_names(FILE *out, const struct record *record, uint64_t named[256])
{
    int rank = record->event.rank;
    uint64_t key = (uint64_t)record->thread << 32 | (unsigned)rank;
    uint64_t *slot = &named[(record->thread * 31U + rank) % 256];
    if (*slot == key)
        return;
    *slot = key;
    fprintf(out,
            ",\n{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":%d,\"args\":{\"name\":\"rank %d\"}}"
            ",\n{\"ph\":\"M\",\"name\":\"thread_name\",\"pid\":%d,\"tid\":%d,\"args\":{\"name\":",
            rank + 1, rank, rank + 1, record->thread);
    if (record->event.from)
        fprintf(out, "\"arriving from rank %d\"}}", record->event.from - 1);
    else
        fputs("\"thread\"}}", out);
}

static void print_record(FILE *out, const struct record *record)
{
    const struct sley_trace_event *event = &record->event;
    /* Perfetto keeps process 0 for the kernel. */
    fprintf(out, ",\n{\"ph\":\"X\",\"cat\":\"%s\",\"name\":\"%s\",\"pid\":%d,\"tid\":%d",
            event->kind, event->name, event->rank + 1, record->thread);
    print_time(out, "ts", event->start_ns);
    print_time(out, "dur", record->end_ns - event->start_ns);
    fputs(",\"args\":{", out);
    for (int i = 0; i < 2 && event->details[i].name; i++)
        fprintf(out, "%s\"%s\":%" PRId64, i ? "," : "", event->details[i].name,
                event->details[i].value);
    fputs("}}", out);
}

/* What does not fit on the disk is taken back, so that the file stays whole. */
static bool append(const char *text, size_t bytes)
{
    if (take_turn() != SLEY_OK)
        return false;
    struct stat file;
    const off_t kept = sizeof tail - 1;
    bool known = fstat(trace.fd, &file) == 0 && file.st_size >= kept;
    bool good = known && write_at(text, bytes, file.st_size - kept);
    int error = errno;
    if (known && !good && ftruncate(trace.fd, file.st_size) == 0)
        write_at(tail, kept, file.st_size - kept);
    set_lock(WRITING, F_UNLCK);
    errno = error;
    return good;
}

void sley_trace_flush(void)
{
    pthread_mutex_lock(&trace.lock);
    char *text = NULL;
    size_t bytes = 0;
    FILE *out = trace.count > 0 ? open_memstream(&text, &bytes) : NULL;
    if (out) {
        uint64_t named[256] = {0};
        for (size_t i = 0; i < trace.count; i++) {
            print_names(out, &trace.records[i], named);
            print_record(out, &trace.records[i]);
        }
        fputs(tail, out);
        if (fclose(out) != 0 || !append(text, bytes))
            sley_log(SLEY_LOG_WARN, "cannot add to the trace %s: %s",
                     sley_setting_text(SLEY_SETTING_TRACE), strerror(errno));
        trace.count = 0;
    }
    free(text);
    pthread_mutex_unlock(&trace.lock);
}
