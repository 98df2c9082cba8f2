/* What a rank may share between a communicator and its children. It lasts as long as any of them.
 */
#ifndef SLEY_COMM_RESOURCES_H
#define SLEY_COMM_RESOURCES_H

#include "comm/comm.h"

struct sley_resources {
    atomic_int users;
    struct sley_order order; /* one for all, so that they never use a part at the same time */
    struct sley_keeper keeper;
    struct sley_pool pool;
    pthread_mutex_t parts_lock;
    struct sley_part *parts[SLEY_PART_COUNT]; /* those that are shared */
};

/* A new set with one user, or another user of `shared` if that is not null. */
sley_status sley_resources_get(struct sley_resources **resources, struct sley_resources *shared);
void sley_resources_put(struct sley_resources *resources);

/* Destroy the parts that are the handle's own. */
void sley_comm_drop_parts(sley_comm *comm);

#endif
