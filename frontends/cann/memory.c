#include "memory.h"

#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define ALIGNMENT 128
#define MAPPED_FROM ((size_t)64 * 1024)
#define HUGE_PAGE ((size_t)2 << 20)

/* This many freed blocks keep their addresses, so that a use or a second free is recognised. */
#define QUARANTINE 256

struct block {
    char *start;
    size_t bytes;
    void *mapping; /* null for a block on the heap */
    size_t mapping_bytes;
    bool on_device;
    bool freed;
    atomic_int users; /* pins, and the program until it frees the block */
};

struct cann_pins {
    int count;
    struct block *blocks[];
};

static pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER; /* guards these, and each `freed` */
static void *tree;
static struct block *quarantine[QUARANTINE];
static unsigned quarantined;

/* Blocks that share an address are equal, so an empty block is a key for any address. */
static int compare(const void *left, const void *right)
{
    const struct block *a = left;
    const struct block *b = right;
    uintptr_t a_start = (uintptr_t)a->start;
    uintptr_t b_start = (uintptr_t)b->start;
    if (a_start < b_start)
        return b_start - a_start < a->bytes ? 0 : -1;
    return a_start == b_start || a_start - b_start < b->bytes ? 0 : 1;
}

/* The block that holds `start`, or with a length, any that the range touches. */
static struct block *find(const void *start, size_t bytes)
{
    struct block key = {.start = (char *)start, .bytes = bytes};
    struct block **node = tfind(&key, &tree, compare);
    return node ? *node : NULL;
}

static bool get_storage(struct block *block, bool huge)
{
    if (block->bytes < MAPPED_FROM) {
        block->start = aligned_alloc(ALIGNMENT, (block->bytes / ALIGNMENT + 1) * ALIGNMENT);
        return block->start != NULL;
    }
    if (block->bytes > SIZE_MAX / 2)
        return false;
    /* Huge pages need whole, aligned ones. The slack is never touched, so it costs nothing. */
    huge = huge && block->bytes >= HUGE_PAGE / 2;
    size_t span = huge ? (block->bytes + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE : block->bytes;
    block->mapping_bytes = huge ? span + HUGE_PAGE : span;
    char *mapping = mmap(NULL, block->mapping_bytes, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        return false;
    block->mapping = mapping;
    block->start = huge ? mapping + -(uintptr_t)mapping % HUGE_PAGE : mapping;
    if (huge)
        madvise(block->start, span, MADV_HUGEPAGE);
    return true;
}

static void discard(struct block *block)
{
    if (block->mapping)
        munmap(block->mapping, block->mapping_bytes);
    else
        free(block->start);
    free(block);
}

/* Put `block`, which may be null, in quarantine, and discard the one that has been there longest.
 */
static void rotate_quarantine(struct block *block)
{
    pthread_rwlock_wrlock(&lock);
    struct block **place = &quarantine[quarantined++ % QUARANTINE];
    struct block *oldest = *place;
    *place = block;
    if (oldest)
        tdelete(oldest, &tree, compare);
    pthread_rwlock_unlock(&lock);
    if (oldest)
        discard(oldest);
}

static void drop_user(struct block *block)
{
    if (atomic_fetch_sub(&block->users, 1) > 1)
        return;
    /* The pages go back now; only the addresses stay taken. */
    if (block->mapping)
        (void)mmap(block->mapping, block->mapping_bytes, PROT_NONE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    rotate_quarantine(block);
}

static bool allocate(void **pointer, size_t bytes, bool on_device, bool huge)
{
    struct block *block = cann_alloc(sizeof *block);
    if (!block)
        return false;
    *block = (struct block){.bytes = bytes, .on_device = on_device, .users = 1};
    bool stored = get_storage(block, huge);
    if (!stored) {
        /* Under a limit on address space, the quarantine may be what is in the way. */
        for (int i = 0; i < QUARANTINE; i++)
            rotate_quarantine(NULL);
        stored = get_storage(block, huge);
    }
    pthread_rwlock_wrlock(&lock);
    stored = stored && tsearch(block, &tree, compare);
    pthread_rwlock_unlock(&lock);
    if (!stored) {
        discard(block);
        return CANN_FAIL(false, "out of memory: %zu bytes needed", bytes);
    }
    *pointer = block->start;
    return true;
}

static aclError give_back(void *pointer, bool on_device)
{
    if (!pointer)
        return ACL_SUCCESS;
    sley_status st = SLEY_OK;
    pthread_rwlock_wrlock(&lock);
    struct block *block = find(pointer, 0);
    if (!block || block->start != pointer || block->on_device != on_device)
        st = CANN_INVALID("%p is not a block from %s", pointer,
                          on_device ? "aclrtMalloc" : "aclrtMallocHost");
    else if (block->freed)
        st = CANN_INVALID("%p has already been freed", pointer);
    else
        block->freed = true;
    pthread_rwlock_unlock(&lock);
    if (st == SLEY_OK)
        drop_user(block);
    return cann_acl_error(st);
}

aclError aclrtMalloc(void **devPtr, size_t size, aclrtMemMallocPolicy policy)
{
    if (CANN_MISSING(devPtr))
        return ACL_ERROR_INVALID_PARAM;
    if ((unsigned)policy > ACL_MEM_MALLOC_NORMAL_ONLY)
        return CANN_FAIL(ACL_ERROR_INVALID_PARAM, "policy is %d, not an aclrtMemMallocPolicy",
                         (int)policy);
    int32_t device;
    aclError error = aclrtGetDevice(&device);
    if (error != ACL_SUCCESS)
        return error;
    bool huge = policy != ACL_MEM_MALLOC_NORMAL_ONLY;
    return allocate(devPtr, size, true, huge) ? ACL_SUCCESS : ACL_ERROR_RT_MEMORY_ALLOCATION;
}

aclError aclrtMallocHost(void **hostPtr, size_t size)
{
    if (CANN_MISSING(hostPtr))
        return ACL_ERROR_INVALID_PARAM;
    return allocate(hostPtr, size, false, false) ? ACL_SUCCESS : ACL_ERROR_BAD_ALLOC;
}

aclError aclrtFree(void *devPtr)
{
    return give_back(devPtr, true);
}

aclError aclrtFreeHost(void *hostPtr)
{
    return give_back(hostPtr, false);
}

static sley_status check_range(const struct cann_range *range, const struct block *block)
{
    size_t room = block ? (size_t)(block->start + block->bytes - (const char *)range->start) : 0;
    bool early = block && (uintptr_t)range->start < (uintptr_t)block->start;
    if (range->start && (!block || (!block->freed && !early && range->bytes <= room)))
        return SLEY_OK;
    char name[64];
    snprintf(name, sizeof name, range->index < 0 ? "%s" : "%s[%d]", range->name, range->index);
    if (!block)
        return CANN_INVALID("%s needs %zu bytes, but its address is NULL", name, range->bytes);
    if (block->freed)
        return CANN_INVALID("%s is in memory that has been freed", name);
    if (early)
        return CANN_INVALID("%s begins %zu bytes before an allocation, and runs into it", name,
                            room - block->bytes);
    return CANN_INVALID("%s needs %zu bytes, but its allocation ends after %zu", name, range->bytes,
                        room);
}

/* Check the ranges, and add their blocks to `pins` if it is given. */
static sley_status visit(const struct cann_range *ranges, int count, struct cann_pins *pins)
{
    sley_status st = SLEY_OK;
    pthread_rwlock_rdlock(&lock);
    for (int i = 0; i < count && st == SLEY_OK; i++) {
        if (ranges[i].bytes == 0)
            continue;
        struct block *block = find(ranges[i].start, 0);
        if (!block && ranges[i].start)
            block = find(ranges[i].start, ranges[i].bytes);
        st = check_range(&ranges[i], block);
        if (st == SLEY_OK && block && pins) {
            atomic_fetch_add(&block->users, 1);
            pins->blocks[pins->count++] = block;
        }
    }
    pthread_rwlock_unlock(&lock);
    return st;
}

sley_status cann_memory_check(const struct cann_range *ranges, int count)
{
    return visit(ranges, count, NULL);
}

sley_status cann_pin(struct cann_pins **pins, const struct cann_range *ranges, int count)
{
    struct cann_pins *made = cann_alloc(sizeof *made + (size_t)count * sizeof(struct block *));
    if (!made)
        return SLEY_ENOMEM;
    sley_status st = visit(ranges, count, made);
    if (st == SLEY_OK)
        *pins = made;
    else
        cann_unpin(made, NULL);
    return st;
}

static sley_status unpin_now(void *arg, bool cancelled)
{
    (void)cancelled;
    struct cann_pins *pins = arg;
    for (int i = 0; i < pins->count; i++)
        drop_user(pins->blocks[i]);
    free(pins);
    return SLEY_OK;
}

void cann_unpin(struct cann_pins *pins, sley_stream *stream)
{
    if (!stream || pins->count == 0 || sley_stream_call(stream, unpin_now, pins) != SLEY_OK)
        unpin_now(pins, false);
}
