#include "transport/segment.h"

#include "base/error.h"
#include "base/file.h"
#include "base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

struct mapping {
    struct mapping *next;
    void *address;
    int64_t offset, bytes;
    int users;
};

struct sley_segment {
    struct sley_segment *next;
    int fd;
    ino_t inode;
    int users;
    struct mapping *mappings;
};

/* Guards the list, and every segment's users and mappings. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct sley_segment *segments;

static void take_lock(void)
{
    pthread_mutex_lock(&lock);
}

static void drop_lock(void)
{
    pthread_mutex_unlock(&lock);
}

/* A forked child may make communicators of its own, so it must not inherit a held lock. */
__attribute__((constructor)) static void hold_lock_across_forks(void)
{
    pthread_atfork(take_lock, drop_lock, drop_lock);
}

sley_status sley_segment_create(struct sley_segment **segment)
{
    int fd = memfd_create("sley", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        return sley_fail_errno(errno, "cannot create shared memory (memfd_create)");
    if (fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) != 0) {
        sley_status st = sley_fail_errno(errno, "cannot seal shared memory");
        close(fd);
        return st;
    }
    return sley_segment_adopt(segment, fd);
}

sley_status sley_segment_adopt(struct sley_segment **segment, int fd)
{
    /* In a program started with a standard stream closed, printf() would write into it. */
    if (fd <= STDERR_FILENO) {
        int low = fd;
        fd = fcntl(low, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
        int error = errno;
        close(low);
        if (fd < 0)
            return sley_fail_errno(error, "cannot keep a descriptor for shared memory");
    }
    struct stat file;
    if (fstat(fd, &file) != 0) {
        sley_status st = sley_fail_errno(errno, "cannot examine shared memory");
        close(fd);
        return st;
    }
    take_lock();
    struct sley_segment *found = segments;
    while (found && found->inode != file.st_ino)
        found = found->next;
    if (!found && (found = sley_alloc(sizeof *found, "a segment"))) {
        *found = (struct sley_segment){.next = segments, .fd = fd, .inode = file.st_ino};
        segments = found;
    } else {
        close(fd);
    }
    if (found) {
        found->users++;
        *segment = found;
    }
    drop_lock();
    return found ? SLEY_OK : SLEY_ENOMEM;
}

void sley_segment_retain(struct sley_segment *segment)
{
    take_lock();
    segment->users++;
    drop_lock();
}

void sley_segment_release(struct sley_segment *segment)
{
    take_lock();
    if (--segment->users == 0) {
        struct sley_segment **link = &segments;
        while (*link != segment)
            link = &(*link)->next;
        *link = segment->next;
        close(segment->fd);
        free(segment);
    }
    drop_lock();
}

int sley_segment_fd(const struct sley_segment *segment)
{
    return segment->fd;
}

static sley_status check_file_limit(int64_t end)
{
    uint64_t limit = sley_file_limit();
    if ((uint64_t)end <= limit)
        return SLEY_OK;
    return sley_fail(SLEY_ENOMEM,
                     "out of memory: %" PRId64 " bytes of shared memory needed, but the file "
                     "size limit (ulimit -f) is %ju bytes",
                     end, (uintmax_t)limit);
}

/* Null comes with the last error. */
static struct mapping *add_mapping(struct sley_segment *segment, int64_t offset, int64_t bytes)
{
    if (check_file_limit(offset + bytes) != SLEY_OK)
        return NULL;
    /* The seal refuses to shrink a file that a peer has already made longer. */
    if (ftruncate(segment->fd, offset + bytes) != 0 && errno != EPERM) {
        sley_fail_errno(errno, "cannot grow shared memory by %" PRId64 " bytes", bytes);
        return NULL;
    }
    struct mapping *mapping = sley_alloc(sizeof *mapping, "a mapping");
    if (!mapping)
        return NULL;
    void *address = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, segment->fd, offset);
    if (address == MAP_FAILED) {
        sley_fail_errno(errno, "cannot map %" PRId64 " bytes of shared memory", bytes);
        free(mapping);
        return NULL;
    }
    *mapping = (struct mapping){segment->mappings, address, offset, bytes, 0};
    segment->mappings = mapping;
    return mapping;
}

sley_status sley_segment_map(struct sley_segment *segment, void **address, int64_t offset,
                             int64_t bytes)
{
    take_lock();
    struct mapping *mapping = segment->mappings;
    while (mapping && (mapping->offset != offset || mapping->bytes != bytes))
        mapping = mapping->next;
    if (!mapping)
        mapping = add_mapping(segment, offset, bytes);
    if (mapping) {
        mapping->users++;
        *address = mapping->address;
    }
    drop_lock();
    return mapping ? SLEY_OK : sley_error_last()->status;
}

void sley_segment_unmap(struct sley_segment *segment, void *address)
{
    take_lock();
    struct mapping **link = &segment->mappings;
    while ((*link)->address != address)
        link = &(*link)->next;
    struct mapping *mapping = *link;
    if (--mapping->users == 0) {
        *link = mapping->next;
        munmap(mapping->address, mapping->bytes);
        free(mapping);
    }
    drop_lock();
}

sley_status sley_segment_reserve(struct sley_segment *segment, int64_t offset, int64_t bytes)
{
    /* Shared memory is not subject to the kernel's check of absurd sizes: it would take every
     * page there is, and then call the out-of-memory killer. */
    struct sysinfo system;
    int error = 0;
    if (sysinfo(&system) == 0 &&
        (uint64_t)bytes / system.mem_unit > system.totalram + system.totalswap)
        error = ENOMEM;
    while (error == 0 && fallocate(segment->fd, 0, offset, bytes) != 0) {
        if (errno == EOPNOTSUPP || errno == ENOSYS)
            break; /* a sandbox without it still gives pages on first use */
        error = errno == EINTR ? 0 : errno;
    }
    if (error != 0)
        return sley_fail_errno(error, "%" PRId64 " bytes of shared memory needed", bytes);
    return SLEY_OK;
}

void sley_segment_discard(struct sley_segment *segment, int64_t offset, int64_t bytes)
{
    fallocate(segment->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, bytes);
}

void sley_segment_discard_from(struct sley_segment *segment, int64_t offset)
{
    struct stat file;
    if (fstat(segment->fd, &file) == 0 && file.st_size > offset)
        sley_segment_discard(segment, offset, file.st_size - offset);
}

int64_t sley_segment_spent(const struct sley_segment *segment)
{
    struct stat file;
    return fstat(segment->fd, &file) == 0 ? (int64_t)file.st_blocks * 512 : 0;
}
