#include "handle.h"

#include <stdatomic.h>
#include <stdlib.h>

#define CHUNK_SLOTS 4096U
#define MAX_SLOTS (CHUNK_SLOTS * 4096U)

/* The high half of a handle, and of its slot's state, is the generation. Under it a handle has the
 * slot's number, and a state has the kind, the open bit and the count of holders. */
#define GENERATION (UINT64_C(1) << 32)
#define KIND_SHIFT 28
#define OPEN (UINT64_C(1) << 27)
#define HOLDERS (OPEN - 1)

_Static_assert(sizeof(void *) == sizeof(uint64_t), "a handle needs 64 bits");

struct slot {
    _Atomic uint64_t state;
    struct cann_object *object;
    _Atomic uint32_t next_free;
};

static struct slot *_Atomic chunks[MAX_SLOTS / CHUNK_SLOTS]; /* never freed */
static _Atomic uint32_t slots_made = 1;                      /* number 0 stands for none */
/* A stack: the top's number, under a count of pushes that defeats a stale compare-and-swap. */
static _Atomic uint64_t free_slots;

static uint64_t generation_of(uint64_t word)
{
    return word & ~(GENERATION - 1);
}

static uint32_t number_of(const void *handle)
{
    return (uint32_t)(uintptr_t)handle;
}

static void *handle_of(uint64_t state, uint32_t number)
{
    return (void *)(uintptr_t)(generation_of(state) | number); // NOLINT(performance-no-int-to-ptr)
}

static bool slot_exists(uint32_t number)
{
    return number < MAX_SLOTS && atomic_load(&chunks[number / CHUNK_SLOTS]);
}

static struct slot *slot_at(uint32_t number)
{
    return atomic_load(&chunks[number / CHUNK_SLOTS]) + number % CHUNK_SLOTS;
}

static uint32_t make_slot(void)
{
    uint32_t number = atomic_fetch_add(&slots_made, 1);
    if (number >= MAX_SLOTS) {
        atomic_store(&slots_made, MAX_SLOTS);
        sley_fail(SLEY_ENOMEM, "%u handles are in use, which is the limit", MAX_SLOTS - 1);
        return 0;
    }
    if (!slot_exists(number)) {
        struct slot *none = NULL;
        struct slot *chunk = cann_alloc(CHUNK_SLOTS * sizeof *chunk);
        if (!chunk)
            return 0;
        if (!atomic_compare_exchange_strong(&chunks[number / CHUNK_SLOTS], &none, chunk))
            free(chunk);
    }
    return number;
}

static uint32_t take_slot(void)
{
    uint64_t top = atomic_load(&free_slots);
    while ((uint32_t)top != 0) {
        uint64_t rest = generation_of(top) | atomic_load(&slot_at((uint32_t)top)->next_free);
        if (atomic_compare_exchange_weak(&free_slots, &top, rest))
            return (uint32_t)top;
    }
    return make_slot();
}

static void return_slot(uint32_t number)
{
    uint64_t top = atomic_load(&free_slots);
    do {
        atomic_store(&slot_at(number)->next_free, (uint32_t)top);
    } while (!atomic_compare_exchange_weak(&free_slots, &top,
                                           (generation_of(top) + GENERATION) | number));
}

void *cann_new(enum cann_kind kind, size_t bytes, void (*finish)(void *object))
{
    struct cann_object *object = cann_alloc(bytes);
    uint32_t number = object ? take_slot() : 0;
    if (number == 0) {
        free(object);
        return NULL;
    }
    struct slot *slot = slot_at(number);
    uint64_t generation = generation_of(atomic_load(&slot->state)) + GENERATION;
    *object = (struct cann_object){handle_of(generation, number), finish};
    slot->object = object;
    atomic_store(&slot->state, generation | (uint64_t)kind << KIND_SHIFT | 1);
    return object;
}

void *cann_publish(void *object)
{
    void *handle = ((struct cann_object *)object)->handle;
    /* Pairs with the exchange in try_hold(): a holder sees the object complete. */
    atomic_fetch_add(&slot_at(number_of(handle))->state, OPEN - 1);
    return handle;
}

static void *try_hold(const void *handle, enum cann_kind kind)
{
    if (!slot_exists(number_of(handle)))
        return NULL;
    struct slot *slot = slot_at(number_of(handle));
    uint64_t live = generation_of((uintptr_t)handle) | (uint64_t)kind << KIND_SHIFT | OPEN;
    uint64_t state = atomic_load(&slot->state);
    while ((state & ~HOLDERS) == live) {
        if (atomic_compare_exchange_weak(&slot->state, &state, state + 1))
            return slot->object;
    }
    return NULL;
}

void *cann_hold(const void *handle, enum cann_kind kind, const char *name)
{
    static const char *const fates[] = {
        [CANN_CONTEXT] = "was destroyed, or is not a context",
        [CANN_STREAM] = "was destroyed, or is not a stream",
        [CANN_EVENT] = "was destroyed, or is not an event",
        [CANN_TENSOR] = "was destroyed, perhaps with its list, or is not a tensor",
        [CANN_TENSOR_LIST] = "was destroyed, or is not a tensor list",
        [CANN_INT_ARRAY] = "was destroyed, or is not an int array",
        [CANN_EXECUTOR] = "has served its one run, was destroyed, or is not an executor",
        [CANN_COMM] = "was destroyed, or is not a communicator",
    };
    void *object = try_hold(handle, kind);
    if (!object && name)
        sley_fail(SLEY_EINVAL, "%s %s", name, handle ? fates[kind] : "is NULL");
    return object;
}

void *cann_hold_next(enum cann_kind kind, uint32_t *cursor)
{
    while (++*cursor < atomic_load(&slots_made)) {
        uint64_t state = slot_exists(*cursor) ? atomic_load(&slot_at(*cursor)->state) : 0;
        void *object = try_hold(handle_of(state, *cursor), kind);
        if (object)
            return object;
    }
    return NULL;
}

void cann_release(void *object)
{
    struct cann_object *self = object;
    if (!self)
        return;
    uint32_t number = number_of(self->handle);
    uint64_t state = atomic_fetch_sub(&slot_at(number)->state, 1) - 1;
    if (state & (OPEN | HOLDERS))
        return;
    if (self->finish)
        self->finish(self);
    free(self);
    /* A slot that has used up its generations retires. */
    if (generation_of(state) + GENERATION != 0)
        return_slot(number);
}

sley_status cann_close(void *object, const char *name)
{
    struct slot *slot = slot_at(number_of(((struct cann_object *)object)->handle));
    if (atomic_fetch_and(&slot->state, ~OPEN) & OPEN)
        return SLEY_OK;
    return name ? CANN_INVALID("another thread has just destroyed %s", name) : SLEY_EINVAL;
}

sley_status cann_destroy(const void *handle, enum cann_kind kind, const char *name)
{
    void *object = cann_hold(handle, kind, name);
    sley_status st = object ? cann_close(object, name) : SLEY_EINVAL;
    cann_release(object);
    return st;
}
