#include "comm.h"

#include "device.h"

#include <hccl/hccl.h>

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A name spells out its handle, so it needs no registry and goes stale with the handle. */
#define NAME_PREFIX "sley_hccl_"
#define ROOT_MAGIC "Sley root info 1"
#define DESTROY_GRACE_US 3000000

struct comm {
    struct cann_object object;
    sley_comm *rank;
    sley_event *last_operation;
    pthread_mutex_t lock; /* held while queuing; guards the rest */
    bool served_barrier;
    bool served_others;
};

struct root_info {
    char magic[sizeof ROOT_MAGIC];
    sley_unique_id id;
};

static void finish_comm(void *object)
{
    struct comm *comm = object;
    sley_comm_destroy(comm->rank);
    sley_event_destroy(comm->last_operation);
}

/* Takes over `rank`, even on failure. */
static sley_status wrap(HcclComm *handle, sley_comm *rank)
{
    struct comm *comm = cann_new(CANN_COMM, sizeof *comm, finish_comm);
    if (!comm) {
        sley_comm_destroy(rank);
        return SLEY_ENOMEM;
    }
    comm->rank = rank;
    comm->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    sley_status st = sley_event_create(&comm->last_operation);
    if (st == SLEY_OK)
        *handle = cann_publish(comm);
    else
        cann_release(comm);
    return st;
}

static bool check_size(const char *name, uint32_t size)
{
    return (size >= 1 && size <= SLEY_MAX_RANKS) ||
           CANN_FAIL(false, "%s is %u; it must be 1 to %d", name, size, SLEY_MAX_RANKS);
}

HcclResult HcclGetRootInfo(HcclRootInfo *rootInfo)
{
    if (CANN_MISSING(rootInfo))
        return HCCL_E_PTR;
    struct root_info root = {.magic = ROOT_MAGIC};
    sley_status st = sley_unique_id_create(&root.id);
    if (st == SLEY_OK) {
        memset(rootInfo, 0, sizeof *rootInfo);
        memcpy(rootInfo->internal, &root, sizeof root);
    }
    return cann_hccl_result(st);
}

HcclResult HcclCommInitRootInfo(uint32_t nRanks, const HcclRootInfo *rootInfo, uint32_t rank,
                                HcclComm *comm)
{
    if (CANN_MISSING(rootInfo) || CANN_MISSING(comm))
        return HCCL_E_PTR;
    if (!check_size("nRanks", nRanks))
        return HCCL_E_PARA;
    if (rank >= nRanks)
        return CANN_FAIL(HCCL_E_PARA, "rank is %u; it must be below nRanks, which is %u", rank,
                         nRanks);
    struct root_info root;
    memcpy(&root, rootInfo->internal, sizeof root);
    if (memcmp(root.magic, ROOT_MAGIC, sizeof root.magic) != 0)
        return CANN_FAIL(HCCL_E_PARA, "rootInfo did not come from HcclGetRootInfo");
    sley_comm *joined;
    sley_status st = sley_comm_init(&joined, &root.id, (int)rank, (int)nRanks, NULL);
    return cann_hccl_result(st == SLEY_OK ? wrap(comm, joined) : st);
}

HcclResult HcclCommInitAll(uint32_t ndev, int32_t *devices, HcclComm *comms)
{
    if (CANN_MISSING(devices) || CANN_MISSING(comms))
        return HCCL_E_PTR;
    if (!check_size("ndev", ndev))
        return HCCL_E_PARA;
    for (uint32_t r = 0; r < ndev; r++) {
        if (cann_device_check(devices[r]) != ACL_SUCCESS)
            return CANN_FAIL(HCCL_E_PARA, "devices[%u]: %s", r, sley_last_error());
    }
    sley_comm *ranks[SLEY_MAX_RANKS];
    sley_status st = sley_comm_init_all(ranks, (int)ndev, NULL);
    if (st != SLEY_OK)
        return cann_hccl_result(st);
    HcclComm made[SLEY_MAX_RANKS] = {0};
    for (uint32_t r = 0; r < ndev; r++) {
        if (st == SLEY_OK)
            st = wrap(&made[r], ranks[r]);
        else
            sley_comm_destroy(ranks[r]);
    }
    for (uint32_t r = 0; r < ndev; r++) {
        if (st == SLEY_OK)
            comms[r] = made[r];
        else
            cann_destroy(made[r], CANN_COMM, NULL);
    }
    return cann_hccl_result(st);
}

static HcclResult hold_comm(struct comm **held, HcclComm comm)
{
    *held = cann_hold(comm, CANN_COMM, "comm");
    if (*held)
        return HCCL_SUCCESS;
    return comm ? HCCL_E_PARA : HCCL_E_PTR;
}

HcclResult HcclCommDestroy(HcclComm comm)
{
    struct comm *held;
    HcclResult result = hold_comm(&held, comm);
    if (result != HCCL_SUCCESS)
        return result;
    sley_status st = cann_close(held, "comm");
    /* Queued work may be waiting for a peer that will never come. */
    if (st == SLEY_OK && sley_event_wait(held->last_operation, DESTROY_GRACE_US) == SLEY_EPENDING) {
        cann_warn("HcclCommDestroy aborts the communicator", "its queued work has not ended");
        sley_comm_abort(held->rank);
    }
    cann_release(held);
    return cann_hccl_result(st);
}

static void write_name(char *name, HcclComm comm)
{
    snprintf(name, COMM_NAME_MAX_LENGTH, NAME_PREFIX "%" PRIxPTR, (uintptr_t)comm);
}

struct facts {
    int rank;
    int size;
};

static HcclResult read_facts(struct facts *facts, HcclComm comm)
{
    struct comm *held;
    HcclResult result = hold_comm(&held, comm);
    if (result == HCCL_SUCCESS)
        *facts = (struct facts){sley_comm_rank(held->rank), sley_comm_size(held->rank)};
    cann_release(held);
    return result;
}

HcclResult HcclGetCommName(HcclComm comm, char *name)
{
    struct facts facts;
    HcclResult result = CANN_MISSING(name) ? HCCL_E_PTR : read_facts(&facts, comm);
    if (result == HCCL_SUCCESS)
        write_name(name, comm);
    return result;
}

HcclResult HcclGetRankSize(HcclComm comm, uint32_t *rankSize)
{
    struct facts facts;
    HcclResult result = CANN_MISSING(rankSize) ? HCCL_E_PTR : read_facts(&facts, comm);
    if (result == HCCL_SUCCESS)
        *rankSize = (uint32_t)facts.size;
    return result;
}

HcclResult HcclGetRankId(HcclComm comm, uint32_t *rank)
{
    struct facts facts;
    HcclResult result = CANN_MISSING(rank) ? HCCL_E_PTR : read_facts(&facts, comm);
    if (result == HCCL_SUCCESS)
        *rank = (uint32_t)facts.rank;
    return result;
}

HcclResult HcclGetCommAsyncError(HcclComm comm, HcclResult *asyncError)
{
    struct comm *held = NULL;
    HcclResult result = CANN_MISSING(asyncError) ? HCCL_E_PTR : hold_comm(&held, comm);
    if (result == HCCL_SUCCESS)
        *asyncError = cann_hccl_result(sley_comm_status(held->rank));
    cann_release(held);
    return result;
}

/* The handle that `name` spells, or null. */
static HcclComm parse_name(const char *name)
{
    if (strncmp(name, NAME_PREFIX, strlen(NAME_PREFIX)) != 0)
        return NULL;
    uintptr_t number = strtoull(name + strlen(NAME_PREFIX), NULL, 16);
    HcclComm comm = (HcclComm)number; // NOLINT(performance-no-int-to-ptr)
    char exact[COMM_NAME_MAX_LENGTH];
    write_name(exact, comm);
    return strcmp(name, exact) == 0 ? comm : NULL;
}

sley_status cann_group_find(struct cann_group *group, const char *name)
{
    size_t length = strnlen(name, HCCL_GROUP_NAME_MAX);
    if (length == 0 || length == HCCL_GROUP_NAME_MAX)
        return CANN_INVALID("group is %s; it must have 1 to %d characters",
                            length ? "too long" : "empty", HCCL_GROUP_NAME_MAX - 1);
    HcclComm comm = parse_name(name);
    struct facts facts;
    if (read_facts(&facts, comm) != HCCL_SUCCESS)
        return CANN_INVALID("group is \"%s\"; it must be what HcclGetCommName gave for a "
                            "communicator that has not been destroyed",
                            name);
    *group = (struct cann_group){comm, facts.size};
    return SLEY_OK;
}

static void note_use(struct comm *comm, bool is_distribute_barrier)
{
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    comm->served_barrier |= is_distribute_barrier;
    comm->served_others |= !is_distribute_barrier;
    if (comm->served_barrier && comm->served_others && !atomic_flag_test_and_set(&warned))
        cann_warn("aclnnDistributeBarrier shares its communicator with another operator",
                  "that works here, but Ascend forbids it");
}

sley_status cann_comm_submit(HcclComm comm, const struct cann_operation *operation,
                             sley_stream *stream)
{
    struct comm *held = cann_hold(comm, CANN_COMM, "the communicator");
    if (!held)
        return SLEY_EINVAL;
    struct cann_pins *pins;
    sley_status st = cann_pin(&pins, operation->ranges, operation->range_count);
    if (st == SLEY_OK) {
        pthread_mutex_lock(&held->lock);
        st = operation->queue(held->rank, operation->arg, stream);
        if (st == SLEY_OK) {
            note_use(held, operation->is_distribute_barrier);
            /* If this fails, the work is queued all the same; HcclCommDestroy just waits longer. */
            sley_event_record(held->last_operation, stream);
        }
        pthread_mutex_unlock(&held->lock);
        cann_unpin(pins, st == SLEY_OK ? stream : NULL);
    }
    cann_release(held);
    return st;
}
