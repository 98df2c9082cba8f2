#include "comm/resources.h"

#include "base/memory.h"

#include <stdlib.h>

/* When a thread dies, the kernel marks no more than 2048 of the robust mutexes that it holds. */
#define MAX_USERS 2000

/* Such a part may keep no pointer to the communicator that made it. */
static const bool is_shared[SLEY_PART_COUNT] = {
    [SLEY_PART_TEAM] = true, [SLEY_PART_WORKSPACE] = true};

sley_status sley_resources_get(struct sley_resources **resources, struct sley_resources *shared)
{
    if (shared && atomic_load(&shared->users) >= MAX_USERS)
        return sley_fail(SLEY_EINVAL, "no more than %d communicators can share resources",
                         MAX_USERS);
    if (!shared) {
        shared = sley_alloc(sizeof *shared, "a communicator");
        if (!shared)
            return SLEY_ENOMEM;
        sley_order_init(&shared->order);
        sley_keeper_init(&shared->keeper);
        pthread_mutex_init(&shared->parts_lock, NULL);
    }
    atomic_fetch_add(&shared->users, 1);
    *resources = shared;
    return SLEY_OK;
}

static void destroy_part(struct sley_part *part)
{
    if (part && part->destroy)
        part->destroy(part);
}

void sley_resources_put(struct sley_resources *resources)
{
    if (!resources || atomic_fetch_sub(&resources->users, 1) > 1)
        return;
    sley_order_close(&resources->order);
    for (int id = SLEY_PART_COUNT - 1; id >= 0; id--)
        destroy_part(resources->parts[id]);
    sley_keeper_stop(&resources->keeper);
    sley_pool_release(&resources->pool);
    pthread_mutex_destroy(&resources->parts_lock);
    free(resources);
}

void sley_comm_drop_parts(sley_comm *comm)
{
    for (int id = SLEY_PART_COUNT - 1; id >= 0; id--) {
        if (!is_shared[id])
            destroy_part(atomic_load(&comm->parts[id]));
    }
}

sley_status sley_comm_part(sley_comm *comm, struct sley_part **part, enum sley_part_id id,
                           sley_part_create_fn *create)
{
    *part = atomic_load(&comm->parts[id]);
    if (*part)
        return SLEY_OK;
    struct sley_resources *resources = comm->resources;
    pthread_mutex_lock(&resources->parts_lock);
    *part = is_shared[id] ? resources->parts[id] : atomic_load(&comm->parts[id]);
    sley_status st = *part ? SLEY_OK : create(part, comm);
    if (st == SLEY_OK) {
        atomic_store(&comm->parts[id], *part);
        if (is_shared[id])
            resources->parts[id] = *part;
    }
    pthread_mutex_unlock(&resources->parts_lock);
    return st;
}

void *sley_part_alloc(sley_comm *comm, enum sley_part_id id, size_t bytes, const char *what)
{
    return sley_pool_alloc(is_shared[id] ? &comm->resources->pool : &comm->pool, bytes, what);
}
