/* Tables for objects whose addresses are given to users as handles.
 *
 * A table is static memory that is never freed, so any pointer can be checked against it safely.
 * Slots are taken in turn: a destroyed object's address means nothing until the whole table has
 * been gone through. Pages on which no object lives are given back to the system. */
#ifndef SLEY_BASE_HANDLE_H
#define SLEY_BASE_HANDLE_H

#include "base/thread.h"
#include "base/util.h"

#include <stdatomic.h>

/* The first member of such an object. */
struct sley_handle {
    _Atomic uint32_t owner; /* 1 + the fork generation that made it, or 0 in a free slot */
};

struct sley_handle_table {
    const char *noun; /* "communicator" */
    char *slots;
    size_t slot_bytes; /* a power of two */
    size_t count;
    uint64_t *taken; /* a bit for each slot */
    size_t next;
};

/* Define the table `name`, of `slot_count` objects of `type`. */
#define SLEY_HANDLE_TABLE(name, noun, type, slot_bytes, slot_count)                                \
    _Static_assert(sizeof(type) <= (slot_bytes), "a slot holds a " noun);                          \
    static _Alignas(SLEY_APART) char name##_slots[(slot_bytes) * (slot_count)];                    \
    static uint64_t name##_taken[(slot_count) / 64];                                               \
    static struct sley_handle_table name = {noun,       name##_slots, slot_bytes,                  \
                                            slot_count, name##_taken, 0}

/* A zeroed object. Null means SLEY_ENOMEM, with the last error set. */
void *sley_handle_open(struct sley_handle_table *table);
void sley_handle_close(struct sley_handle_table *table, void *object);

static inline bool sley_handle_is_slot(const struct sley_handle_table *table, const void *object)
{
    size_t offset = (uintptr_t)object - (uintptr_t)table->slots;
    return offset < table->count * table->slot_bytes && (offset & (table->slot_bytes - 1)) == 0;
}

/* Whether `object`, which may be any pointer, can be read: it is open, here or in the process
 * that this one was forked from. */
static inline bool sley_handle_exists(const struct sley_handle_table *table, const void *object)
{
    return sley_handle_is_slot(table, object) &&
           atomic_load(&((const struct sley_handle *)object)->owner) != 0;
}

/* Whether it is open, and this process's own. */
static inline bool sley_handle_is_ours(const struct sley_handle_table *table, const void *object)
{
    return sley_handle_is_slot(table, object) &&
           atomic_load(&((const struct sley_handle *)object)->owner) == sley_fork_generation() + 1;
}

/* SLEY_EINVAL, saying why `object`, an argument called `name`, is not ours. */
sley_status sley_handle_refuse(const struct sley_handle_table *table, const void *object,
                               const char *name);

/* While this lock is held no object is opened or closed, in any table. Never wait under it. */
void sley_handles_lock(void);
void sley_handles_unlock(void);

/* The next of our objects after `object`, or the first after null. Needs the lock. */
void *sley_handle_next(const struct sley_handle_table *table, const void *object);

#endif
