#include "base/handle.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void sley_handles_lock(void)
{
    pthread_mutex_lock(&lock);
}

void sley_handles_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

/* A forked child may make objects of its own, so it must not inherit a held lock. */
__attribute__((constructor)) static void hold_lock_across_forks(void)
{
    pthread_atfork(sley_handles_lock, sley_handles_unlock, sley_handles_unlock);
}

static bool is_taken(const struct sley_handle_table *table, size_t slot)
{
    return table->taken[slot / 64] >> (slot % 64) & 1;
}

static void flip(struct sley_handle_table *table, size_t slot)
{
    table->taken[slot / 64] ^= UINT64_C(1) << (slot % 64);
}

static size_t slot_at(const struct sley_handle_table *table, const void *address)
{
    return (size_t)((const char *)address - table->slots) / table->slot_bytes;
}

void *sley_handle_open(struct sley_handle_table *table)
{
    struct sley_handle *handle = NULL;
    sley_handles_lock();
    for (size_t tried = 0; !handle && tried < table->count; tried++) {
        size_t slot = table->next;
        table->next = (slot + 1) % table->count;
        if (is_taken(table, slot))
            continue;
        flip(table, slot);
        handle = (struct sley_handle *)(table->slots + slot * table->slot_bytes);
        atomic_store(&handle->owner, sley_fork_generation() + 1);
    }
    sley_handles_unlock();
    if (!handle)
        sley_fail(SLEY_ENOMEM, "this process already holds %zu %s handles, which is the limit",
                  table->count, table->noun);
    return handle;
}

/* Free slots are all zeros, which is also what a page reads as once it has been given back. */
static void release_page_at(const struct sley_handle_table *table, char *address)
{
    size_t bytes = (size_t)sysconf(_SC_PAGESIZE);
    size_t into_page = (uintptr_t)address % bytes;
    size_t into_table = (size_t)(address - table->slots);
    if (into_page > into_table || into_table - into_page + bytes > table->count * table->slot_bytes)
        return;
    char *page = address - into_page;
    for (size_t slot = slot_at(table, page); slot <= slot_at(table, page + bytes - 1); slot++) {
        /* The page of the next slot would be needed again at once. */
        if (is_taken(table, slot) || slot == table->next)
            return;
    }
    madvise(page, bytes, MADV_DONTNEED);
}

void sley_handle_close(struct sley_handle_table *table, void *object)
{
    struct sley_handle *handle = object;
    sley_handles_lock();
    atomic_store(&handle->owner, 0);
    memset(handle + 1, 0, table->slot_bytes - sizeof *handle);
    flip(table, slot_at(table, object));
    release_page_at(table, object);
    release_page_at(table, (char *)object + table->slot_bytes - 1);
    sley_handles_unlock();
}

sley_status sley_handle_refuse(const struct sley_handle_table *table, const void *object,
                               const char *name)
{
    if (!object)
        return sley_fail(SLEY_EINVAL, "%s is null", name);
    if (!sley_handle_is_slot(table, object))
        return sley_fail(SLEY_EINVAL, "%s (%p) is not a %s of this library", name, object,
                         table->noun);
    if (!sley_handle_exists(table, object))
        return sley_fail(SLEY_EINVAL, "the %s has been destroyed", table->noun);
    return sley_fail(SLEY_EINVAL, "the %s belongs to the process that this one was forked from",
                     table->noun);
}

void *sley_handle_next(const struct sley_handle_table *table, const void *object)
{
    for (size_t slot = object ? slot_at(table, object) + 1 : 0; slot < table->count; slot++) {
        char *candidate = table->slots + slot * table->slot_bytes;
        if (table->taken[slot / 64] == 0)
            slot |= 63;
        else if (is_taken(table, slot) && sley_handle_is_ours(table, candidate))
            return candidate;
    }
    return NULL;
}
