/* Making communicators: init, split, shrink and grow. */
#include "device.h"
#include "group.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(ncclUniqueId) == sizeof(sley_unique_id), "an id is passed as it is");
// NOLINTNEXTLINE(misc-redundant-expression)
_Static_assert(NCCL_SPLIT_NOCOLOR == SLEY_NO_COLOR, "a colour is passed as it is");

static sley_comm_options options_of(const struct nccl_config *config)
{
    return (sley_comm_options){sizeof(sley_comm_options),
                               .name = config->name[0] ? config->name : NULL};
}

static bool is_peer_access_disabled(void)
{
    const char *value = getenv("NCCL_P2P_DISABLE");
    return value && strcmp(value, "1") == 0;
}

/* Give `rank` the communicator that the task has made. */
static sley_status adopt(struct nccl_rank *rank, struct nccl_task *task)
{
    int device = atomic_load(&rank->device);
    sley_cuda_options options = {sizeof options, .blocks = rank->config.blocks,
                                 .kernels = is_peer_access_disabled() ? SLEY_OFF : SLEY_DEFAULT};
    sley_status st = device < 0 ? SLEY_OK : sley_comm_attach_cuda(task->made, device, &options);
    if (st != SLEY_OK)
        return st;
    atomic_store(&rank->comm, task->made);
    task->made = NULL;
    return SLEY_OK;
}

/* Ranks that meet for the first time use their GPUs only if all have one. */
static sley_status adopt_first(struct nccl_task *task)
{
    /* ncclCommInitAll() starts a lone rank within the caller's group, which would put off the
     * allreduce until `lowest` has gone. */
    if (task->rank->size == 1)
        return adopt(task->rank, task);
    int32_t lowest = atomic_load(&task->rank->device);
    sley_status st = sley_allreduce(task->made, &lowest, &lowest, 1, SLEY_I32, SLEY_MIN, NULL);
    if (lowest < 0)
        atomic_store(&task->rank->device, -1);
    return st == SLEY_OK ? adopt(task->rank, task) : st;
}

static sley_status run_init(struct nccl_task *task)
{
    const struct nccl_rank *rank = task->rank;
    sley_comm_options options = options_of(&rank->config);
    sley_status st = sley_comm_init(&task->made, &task->id, rank->number, rank->size, &options);
    return st == SLEY_OK ? adopt_first(task) : st;
}

static sley_status check_place(int rank, int size)
{
    if (size < 1 || size > SLEY_MAX_RANKS)
        return NCCL_INVALID("there are %d ranks; a communicator has 1 to %d", size, SLEY_MAX_RANKS);
    if (rank < 0 || rank >= size)
        return NCCL_INVALID("rank is %d; it must be from 0 to %d", rank, size - 1);
    return SLEY_OK;
}

/* Give the program its handle now, though the task has yet to start the rank. */
static sley_status open_rank(struct nccl_task *task, ncclComm_t *comm, int rank, int size,
                             int device)
{
    if (NCCL_REQUIRE(comm) != SLEY_OK || check_place(rank, size) != SLEY_OK)
        return SLEY_EINVAL;
    sley_status st = nccl_rank_create(&task->rank, rank, size, device, &task->config);
    if (st != SLEY_OK)
        return st;
    task->starts = true;
    task->out = comm;
    *comm = task->rank->handle;
    return SLEY_OK;
}

static sley_status init(ncclComm_t *comm, int size, const ncclUniqueId *id, int rank,
                        const ncclConfig_t *config)
{
    struct nccl_task task = {.run = run_init};
    memcpy(&task.id, id, sizeof task.id);
    sley_status st = nccl_config_read(&task.config, config, NULL);
    if (st == SLEY_OK)
        st = open_rank(&task, comm, rank, size, nccl_device_current());
    return st == SLEY_OK ? nccl_group_submit(&task, NULL) : st;
}

static sley_status make_id(ncclUniqueId *id)
{
    sley_unique_id made;
    sley_status st = id ? sley_unique_id_create(&made) : NCCL_REQUIRE(id);
    if (st == SLEY_OK)
        memcpy(id, &made, sizeof made);
    return st;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id)
{
    return nccl_result(make_id(id));
}
NCCL_ALIAS(ncclGetUniqueId);

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int size, ncclUniqueId id, int rank)
{
    return nccl_group_result(init(comm, size, &id, rank, NULL));
}
NCCL_ALIAS(ncclCommInitRank);

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t *config)
{
    return nccl_group_result(init(comm, size, &id, rank, config));
}
NCCL_ALIAS(ncclCommInitRankConfig);

/* The first id is enough: its root hears from hosts, not from ranks. */
ncclResult_t ncclCommInitRankScalable(ncclComm_t *comm, int size, int rank, int count,
                                      ncclUniqueId *ids, ncclConfig_t *config)
{
    if (count < 1 || count > size)
        return nccl_group_result(
            NCCL_INVALID("there are %d ids for %d ranks; give from one to one each", count, size));
    return nccl_group_result(ids ? init(comm, size, ids, rank, config) : NCCL_REQUIRE(ids));
}
NCCL_ALIAS(ncclCommInitRankScalable);

static sley_status check_devices(const int *devices, int size, int gpus)
{
    for (int r = 0; gpus > 0 && r < size; r++) {
        int device = devices ? devices[r] : r;
        if (device < 0 || device >= gpus)
            return NCCL_INVALID("rank %d is to have GPU %d, but there are %d", r, device, gpus);
    }
    return SLEY_OK;
}

static sley_status init_all(ncclComm_t *comms, int size, const int *devices)
{
    int gpus = nccl_device_count();
    if (NCCL_REQUIRE(comms) != SLEY_OK || check_place(0, size) != SLEY_OK ||
        check_devices(devices, size, gpus) != SLEY_OK)
        return SLEY_EINVAL;
    struct nccl_task task = {.run = run_init};
    struct nccl_batch *batch = NULL;
    sley_status st = sley_unique_id_create(&task.id);
    for (int r = 0; st == SLEY_OK && r < size; r++) {
        st = open_rank(&task, &comms[r], r, size, gpus == 0 ? -1 : devices ? devices[r] : r);
        if (st == SLEY_OK)
            st = nccl_batch_add(&batch, &task, NULL);
    }
    if (st == SLEY_OK)
        return nccl_batch_run(batch);
    nccl_batch_cancel(batch, st);
    return st;
}

ncclResult_t ncclCommInitAll(ncclComm_t *comms, int size, const int *devices)
{
    return nccl_group_result(init_all(comms, size, devices));
}
NCCL_ALIAS(ncclCommInitAll);

/* Give the program a handle for what a split or shrink has made. */
static sley_status open_child(struct nccl_task *task)
{
    struct nccl_rank *child = NULL;
    sley_status st =
        nccl_rank_create(&child, sley_comm_rank(task->made), sley_comm_size(task->made),
                         atomic_load(&task->rank->device), &task->config);
    if (st != SLEY_OK)
        return st;
    st = adopt(child, task);
    if (st == SLEY_OK)
        *task->out = child->handle;
    else
        nccl_rank_close(child);
    nccl_rank_release(child);
    return st;
}

static sley_status drop_excluded(sley_comm **child, const struct nccl_task *task)
{
    sley_comm_options options = options_of(&task->config);
    sley_shrink_options shrink = {sizeof shrink, SLEY_SHRINK_DROP, task->excluded, task->count,
                                  .keep_parent =
                                      task->flags == NCCL_SHRINK_ABORT ? SLEY_OFF : SLEY_ON};
    return sley_comm_shrink(child, atomic_load(&task->rank->comm), &shrink, &options);
}

/* Programs poll the parent to learn that a shrink has ended well, so its failure must not show. */
static sley_status run_shrink(struct nccl_task *task)
{
    sley_status st = drop_excluded(&task->made, task);
    if (st == SLEY_OK)
        st = open_child(task);
    if (st == SLEY_OK && sley_comm_status(atomic_load(&task->rank->comm)) != SLEY_OK)
        atomic_store(&task->rank->revoked, true);
    return st;
}

/* A revoked communicator has failed, so a shrink that drops nobody makes a sound one to split. */
static sley_status run_split(struct nccl_task *task)
{
    sley_comm *parent = atomic_load(&task->rank->comm);
    bool revoked = atomic_load(&task->rank->revoked);
    sley_status st = revoked ? drop_excluded(&task->made, task) : SLEY_OK;
    sley_comm_options options = options_of(&task->config);
    sley_comm *child = NULL;
    if (st == SLEY_OK)
        st = sley_comm_split(&child, revoked ? task->made : parent, task->color, task->key,
                             &options);
    sley_comm_destroy(task->made);
    task->made = child;
    return child ? open_child(task) : st;
}

static sley_status read_child(struct nccl_task *task, ncclComm_t *child, const ncclConfig_t *config)
{
    if (NCCL_REQUIRE(child) != SLEY_OK)
        return SLEY_EINVAL;
    task->out = child;
    *child = NULL;
    return nccl_config_read(&task->config, config, &task->rank->config);
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *child,
                           ncclConfig_t *config)
{
    struct nccl_task task = {.run = run_split, .color = color, .key = key};
    sley_status st = nccl_rank_enter(&task.rank, comm);
    if (st != SLEY_OK)
        return nccl_group_result(st);
    if (read_child(&task, child, config) == SLEY_OK)
        return nccl_group_result(nccl_group_submit(&task, NULL));
    st = nccl_rank_refuse(task.rank, SLEY_EINVAL);
    nccl_rank_release(task.rank);
    return nccl_group_result(st);
}
NCCL_ALIAS(ncclCommSplit);

static sley_status check_shrink(const int *excluded, int count, int flags, int size)
{
    if (flags != NCCL_SHRINK_DEFAULT && flags != NCCL_SHRINK_ABORT)
        return NCCL_INVALID("flags is %d, which is no NCCL_SHRINK flag", flags);
    if (count < 0 || count >= size)
        return NCCL_INVALID("%d ranks are excluded; that must be from 0 to %d", count, size - 1);
    return count > 0 ? NCCL_REQUIRE(excluded) : SLEY_OK;
}

ncclResult_t ncclCommShrink(ncclComm_t comm, int *excluded, int count, ncclComm_t *child,
                            ncclConfig_t *config, int flags)
{
    struct nccl_task task = {.run = run_shrink, .flags = flags, .count = count};
    sley_status st = nccl_rank_enter(&task.rank, comm);
    if (st == SLEY_OK)
        st = read_child(&task, child, config);
    if (st == SLEY_OK)
        st = check_shrink(excluded, count, flags, task.rank->size);
    if (st == SLEY_OK)
        return nccl_group_result(nccl_group_submit(&task, excluded));
    nccl_rank_release(task.rank);
    return nccl_group_result(st);
}
NCCL_ALIAS(ncclCommShrink);

ncclResult_t ncclCommGetUniqueId(ncclComm_t comm, ncclUniqueId *id)
{
    struct nccl_rank *rank = NULL;
    sley_status st = nccl_rank_enter(&rank, comm);
    nccl_rank_release(rank);
    return nccl_result(st == SLEY_OK ? make_id(id) : st);
}
NCCL_ALIAS(ncclCommGetUniqueId);

/* Of the parent's ranks, one has the id and the others have zeros. */
static sley_status run_grow(struct nccl_task *task)
{
    const struct nccl_rank *rank = task->rank;
    sley_comm *parent = task->parent ? atomic_load(&task->parent->comm) : NULL;
    sley_comm_options options = options_of(&rank->config);
    sley_status st = SLEY_OK;
    if (parent)
        st = sley_allreduce(parent, &task->id, &task->id, sizeof task->id, SLEY_U8, SLEY_BOR, NULL);
    if (st == SLEY_OK)
        st = sley_comm_grow(&task->made, parent, &task->id, rank->number, rank->size, &options);
    return st == SLEY_OK ? adopt_first(task) : st;
}

static sley_status open_grown(struct nccl_task *task, ncclComm_t *child, int rank, int size,
                              const ncclConfig_t *config)
{
    const struct nccl_rank *parent = task->parent;
    sley_status st = nccl_config_read(&task->config, config, parent ? &parent->config : NULL);
    if (st != SLEY_OK)
        return st;
    if (!parent)
        return open_rank(task, child, rank, size, nccl_device_current());
    if (rank != -1)
        return NCCL_INVALID("rank is %d; a rank of the parent keeps its number, and gives -1",
                            rank);
    if (size <= parent->size)
        return NCCL_INVALID("%d ranks cannot grow to %d", parent->size, size);
    return open_rank(task, child, parent->number, size, atomic_load(&parent->device));
}

ncclResult_t ncclCommGrow(ncclComm_t comm, int size, const ncclUniqueId *id, int rank,
                          ncclComm_t *child, ncclConfig_t *config)
{
    struct nccl_task task = {.run = run_grow};
    if (id)
        memcpy(&task.id, id, sizeof task.id);
    sley_status st = comm ? nccl_rank_enter(&task.parent, comm) : NCCL_REQUIRE(id);
    if (st == SLEY_OK)
        st = open_grown(&task, child, rank, size, config);
    if (st == SLEY_OK)
        return nccl_group_result(nccl_group_submit(&task, NULL));
    if (task.parent)
        nccl_rank_refuse(task.parent, st);
    nccl_rank_release(task.parent);
    return nccl_group_result(st);
}
NCCL_ALIAS(ncclCommGrow);
