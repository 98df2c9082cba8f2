#include "rank.h"

#include <stdlib.h>
#include <unistd.h>

/* A handle is a generation over a slot's number. The slot's state has that generation over these.
 */
#define GENERATION (UINT64_C(1) << 24)
#define TAKEN (UINT64_C(1) << 23)
#define OPEN (UINT64_C(1) << 22)
#define HOLDERS (OPEN - 1)

#define MAX_RANKS 16384 /* as many as Sley has handles */

_Static_assert(sizeof(ncclComm_t) == sizeof(uint64_t), "a handle needs 64 bits");

/* Thread ranks must not share a cache line, since each call writes its rank's state. */
static struct slot {
    _Alignas(64) _Atomic uint64_t state;
    struct nccl_rank *rank;
} slots[MAX_RANKS];

static struct slot *slot_of(ncclComm_t handle)
{
    return &slots[(uintptr_t)handle % MAX_RANKS];
}

static bool take_slot(struct nccl_rank *rank, uint64_t number)
{
    struct slot *slot = &slots[number];
    uint64_t state = atomic_load(&slot->state);
    if ((state & TAKEN) || !atomic_compare_exchange_strong(&slot->state, &state, state | TAKEN))
        return false;
    uint64_t generation = state + GENERATION;
    rank->handle =
        (ncclComm_t)(uintptr_t)(generation | number); // NOLINT(performance-no-int-to-ptr)
    slot->rank = rank;
    /* Pairs with the exchange in nccl_rank_hold(): a holder sees the rank complete. */
    atomic_store(&slot->state, generation | TAKEN | OPEN | 1);
    return true;
}

sley_status nccl_rank_create(struct nccl_rank **out, int number, int size, int device,
                             const struct nccl_config *config)
{
    struct nccl_rank *rank = nccl_alloc(sizeof *rank);
    if (!rank)
        return SLEY_ENOMEM;
    *rank = (struct nccl_rank){.number = number,
                               .size = size,
                               .config = *config,
                               .device = device,
                               .lock = PTHREAD_MUTEX_INITIALIZER,
                               .records = {.lock = PTHREAD_MUTEX_INITIALIZER}};
    for (uint64_t slot = 0; slot < MAX_RANKS; slot++) {
        if (take_slot(rank, slot)) {
            *out = rank;
            return SLEY_OK;
        }
    }
    free(rank);
    return NCCL_MISUSE("the process has %d communicators, which is the limit", MAX_RANKS);
}

sley_status nccl_rank_hold(struct nccl_rank **rank, ncclComm_t comm)
{
    struct slot *slot = slot_of(comm);
    uint64_t live = ((uintptr_t)comm - (uint64_t)(slot - slots)) ^ (TAKEN | OPEN);
    uint64_t state = atomic_load(&slot->state);
    while ((state & OPEN) && (state & ~HOLDERS) == live) {
        if (atomic_compare_exchange_weak(&slot->state, &state, state + 1)) {
            *rank = slot->rank;
            return SLEY_OK;
        }
    }
    return NCCL_INVALID("comm %s", comm ? "was destroyed, or is not a communicator" : "is NULL");
}

static sley_status check_ready(struct nccl_rank *rank)
{
    if (atomic_load(&rank->busy))
        return NCCL_INVALID("comm is still in progress; poll ncclCommGetAsyncError first");
    if (atomic_load(&rank->comm))
        return SLEY_OK;
    sley_status st = nccl_rank_outcome(rank);
    return st == SLEY_OK ? NCCL_MISUSE("comm starts only at the end of its group") : st;
}

sley_status nccl_rank_enter(struct nccl_rank **out, ncclComm_t comm)
{
    struct nccl_rank *rank = NULL;
    sley_status st = nccl_rank_hold(&rank, comm);
    if (st == SLEY_OK)
        st = check_ready(rank);
    if (st == SLEY_OK)
        *out = rank;
    else
        nccl_rank_release(rank);
    return st;
}

sley_status nccl_rank_refuse(struct nccl_rank *rank, sley_status status)
{
    struct nccl_failure failure = {0};
    nccl_failure_keep(&failure, status);
    sley_comm_refuse(atomic_load(&rank->comm), sley_last_error(), NULL);
    return nccl_failure_take(&failure);
}

void nccl_rank_set_outcome(struct nccl_rank *rank, struct nccl_failure outcome)
{
    pthread_mutex_lock(&rank->lock);
    free(rank->outcome.message);
    rank->outcome = outcome;
    pthread_mutex_unlock(&rank->lock);
}

sley_status nccl_rank_outcome(struct nccl_rank *rank)
{
    pthread_mutex_lock(&rank->lock);
    sley_status st = nccl_failure_raise(&rank->outcome);
    pthread_mutex_unlock(&rank->lock);
    return st;
}

void nccl_rank_join(struct nccl_rank *rank)
{
    if (rank->thread_process == getpid())
        pthread_join(rank->thread, NULL);
    rank->thread_process = 0;
}

void nccl_rank_release(struct nccl_rank *rank)
{
    if (!rank)
        return;
    struct slot *slot = slot_of(rank->handle);
    if ((atomic_fetch_sub(&slot->state, 1) - 1) & (OPEN | HOLDERS))
        return;
    nccl_rank_join(rank);
    sley_comm_destroy(atomic_load(&rank->comm));
    nccl_records_destroy(&rank->records);
    pthread_mutex_destroy(&rank->lock);
    free(rank->outcome.message);
    free(rank);
    atomic_fetch_and(&slot->state, ~TAKEN);
}

int nccl_rank_close(struct nccl_rank *rank)
{
    return (int)(atomic_fetch_and(&slot_of(rank->handle)->state, ~OPEN) & HOLDERS) - 1;
}
