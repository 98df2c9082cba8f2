#include "comm/buffers.h"

#include "base/access.h"
#include "base/memory.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ACCESSES 2

struct range {
    struct sley_span span;
    sley_access access;
    int64_t users;
    /* For each access, the highest end among this range and those before it that allow it. */
    uintptr_t reach[ACCESSES];
};

struct registry {
    struct sley_part part;
    pthread_mutex_t lock; /* callbacks on streams look in it too */
    struct range *ranges; /* by their starts */
    int count, capacity;
};

static void registry_destroy(struct sley_part *part)
{
    struct registry *registry = (struct registry *)part;
    pthread_mutex_destroy(&registry->lock);
    free(registry->ranges);
}

static sley_status registry_create(struct sley_part **part, sley_comm *comm)
{
    struct registry *registry =
        sley_part_alloc(comm, SLEY_PART_BUFFERS, sizeof *registry, "registered buffers");
    if (!registry)
        return SLEY_ENOMEM;
    registry->part.destroy = registry_destroy;
    pthread_mutex_init(&registry->lock, NULL);
    *part = &registry->part;
    return SLEY_OK;
}

/* Null if nothing was ever registered. */
static struct registry *registry_of(const sley_comm *comm)
{
    return (struct registry *)atomic_load(&comm->parts[SLEY_PART_BUFFERS]);
}

/* How many ranges start at or before `address`. */
static int count_upto(const struct registry *registry, uintptr_t address)
{
    int low = 0;
    for (int high = registry->count; low < high;) {
        int middle = (low + high) / 2;
        if (registry->ranges[middle].span.low <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool covers(struct registry *registry, struct sley_span span, sley_access access)
{
    if (!registry)
        return false;
    pthread_mutex_lock(&registry->lock);
    int before = count_upto(registry, span.low);
    bool covered = before > 0 && span.low <= span.high &&
                   span.high <= registry->ranges[before - 1].reach[access];
    pthread_mutex_unlock(&registry->lock);
    return covered;
}

static struct range *find(const struct registry *registry, struct sley_span span,
                          sley_access access)
{
    for (int i = count_upto(registry, span.low) - 1;
         i >= 0 && registry->ranges[i].span.low == span.low; i--) {
        if (registry->ranges[i].span.high == span.high && registry->ranges[i].access == access)
            return &registry->ranges[i];
    }
    return NULL;
}

static void update_reach(struct registry *registry, int from)
{
    for (int i = from; i < registry->count; i++) {
        struct range *range = &registry->ranges[i];
        for (sley_access access = 0; access < ACCESSES; access++) {
            uintptr_t earlier = i > 0 ? range[-1].reach[access] : 0;
            bool allows = range->access == access || range->access == SLEY_ACCESS_READ_WRITE;
            range->reach[access] =
                allows && range->span.high > earlier ? range->span.high : earlier;
        }
    }
}

static sley_status grow(struct registry *registry)
{
    if (registry->capacity == SLEY_MAX_REGISTRATIONS)
        return sley_fail(SLEY_EINVAL, "the handle already has %d registrations, which is the limit",
                         SLEY_MAX_REGISTRATIONS);
    int capacity = (int)sley_max(2 * registry->capacity, 16);
    struct range *ranges = sley_alloc(capacity * sizeof *ranges, "registered buffers");
    if (!ranges)
        return SLEY_ENOMEM;
    if (registry->count > 0)
        memcpy(ranges, registry->ranges, registry->count * sizeof *ranges);
    free(registry->ranges);
    registry->ranges = ranges;
    registry->capacity = capacity;
    return SLEY_OK;
}

static sley_status add(struct registry *registry, struct sley_span span, sley_access access)
{
    struct range *same = find(registry, span, access);
    if (same) {
        same->users++;
        return SLEY_OK;
    }
    sley_status st = registry->count < registry->capacity ? SLEY_OK : grow(registry);
    if (st != SLEY_OK)
        return st;
    int at = count_upto(registry, span.low);
    struct range *range = &registry->ranges[at];
    memmove(range + 1, range, (registry->count++ - at) * sizeof *range);
    *range = (struct range){.span = span, .access = access, .users = 1};
    update_reach(registry, at);
    return SLEY_OK;
}

static sley_status take_out(struct registry *registry, struct sley_span span, sley_access access)
{
    struct range *range = find(registry, span, access);
    if (!range)
        return sley_fail(SLEY_EINVAL,
                         "the %" PRIuPTR " bytes from %#" PRIxPTR
                         " are not registered with that access",
                         span.high - span.low, span.low);
    if (--range->users == 0) {
        int at = (int)(range - registry->ranges);
        memmove(range, range + 1, (--registry->count - at) * sizeof *range);
        update_reach(registry, at);
    }
    return SLEY_OK;
}

static sley_status get_registry(struct registry **registry, sley_comm *comm, sley_access access)
{
    struct sley_part *part = NULL;
    sley_status st = sley_comm_check(comm);
    if (st == SLEY_OK && (unsigned)access >= ACCESSES)
        return sley_fail(SLEY_EINVAL, "access is %d, which is no sley_access", (int)access);
    if (st == SLEY_OK)
        st = sley_comm_part(comm, &part, SLEY_PART_BUFFERS, registry_create);
    *registry = (struct registry *)part;
    return st;
}

sley_status sley_comm_register(sley_comm *comm, const void *data, size_t bytes, sley_access access)
{
    struct registry *registry = NULL;
    sley_status st = get_registry(&registry, comm, access);
    struct sley_span span = {(uintptr_t)data, (uintptr_t)data + bytes};
    if (st == SLEY_OK && !covers(registry, span, access)) {
        /* Nothing changes for a range that is refused. Reading spends no memory on fresh pages,
         * which can then come as huge ones. */
        st = sley_access_check(span, false, "data");
        if (st == SLEY_OK)
            sley_access_prefer_huge(span);
        if (st == SLEY_OK && access == SLEY_ACCESS_READ_WRITE)
            st = sley_access_check(span, true, "data");
    }
    if (st != SLEY_OK)
        return st;
    pthread_mutex_lock(&registry->lock);
    st = add(registry, span, access);
    pthread_mutex_unlock(&registry->lock);
    return st;
}

sley_status sley_comm_deregister(sley_comm *comm, const void *data, size_t bytes,
                                 sley_access access)
{
    struct registry *registry = NULL;
    sley_status st = get_registry(&registry, comm, access);
    if (st != SLEY_OK)
        return st;
    pthread_mutex_lock(&registry->lock);
    st = take_out(registry, (struct sley_span){(uintptr_t)data, (uintptr_t)data + bytes}, access);
    pthread_mutex_unlock(&registry->lock);
    return st;
}

int64_t sley_buffers_registered(const sley_comm *comm)
{
    struct registry *registry = registry_of(comm);
    if (!registry)
        return 0;
    int64_t bytes = 0;
    int64_t counted = 0; /* up to this address */
    pthread_mutex_lock(&registry->lock);
    for (int i = 0; i < registry->count; i++) {
        struct sley_span span = registry->ranges[i].span;
        bytes += sley_max(0, (int64_t)span.high - sley_max((int64_t)span.low, counted));
        counted = sley_max(counted, (int64_t)span.high);
    }
    pthread_mutex_unlock(&registry->lock);
    return bytes;
}

sley_status sley_buffers_check(const sley_comm *comm, struct sley_span span, sley_access access,
                               const char *name)
{
    if (covers(registry_of(comm), span, access))
        return SLEY_OK;
    return sley_access_check(span, access == SLEY_ACCESS_READ_WRITE, name);
}

static int widest_dimension(const sley_tensor *view)
{
    int widest = -1;
    for (int d = 0; d < view->ndim; d++) {
        if (view->shape[d] > 1 &&
            (widest < 0 || llabs(view->stride[d]) > llabs(view->stride[widest])))
            widest = d;
    }
    return widest;
}

/* Where a whole page fits between a view's slices, each is checked by itself. */
static sley_status check_view(const sley_comm *comm, const sley_tensor *view, sley_access access,
                              const char *name)
{
    struct sley_span span = sley_tensor_span(view);
    int d = widest_dimension(view);
    if (d < 0 || span.low == span.high || covers(registry_of(comm), span, access))
        return sley_buffers_check(comm, span, access, name);
    sley_tensor slice = *view;
    slice.shape[d] = 1;
    struct sley_span first = sley_tensor_span(&slice);
    int64_t step = view->stride[d] * (int64_t)sley_dtype_size(view->dtype);
    if (llabs(step) - (int64_t)(first.high - first.low) < sysconf(_SC_PAGESIZE))
        return sley_buffers_check(comm, span, access, name);
    sley_status st = SLEY_OK;
    for (int64_t i = 0; st == SLEY_OK && i < view->shape[d]; i++) {
        slice.data = (char *)view->data + i * step;
        st = check_view(comm, &slice, access, name);
    }
    return st;
}

sley_status sley_comm_check_views(const sley_comm *comm, const sley_tensor *views, int64_t count,
                                  sley_access access, const char *name)
{
    sley_status st = SLEY_OK;
    for (int64_t i = 0; comm && comm->check_pointers && views && st == SLEY_OK && i < count; i++) {
        char label[64];
        snprintf(label, sizeof label, "%s[%" PRId64 "]", name, i);
        st = check_view(comm, &views[i], access, count > 1 ? label : name);
    }
    return st;
}
