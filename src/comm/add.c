/* The vector kernels add a block at a time, under a lock that names its holder. An atomic
 * instruction for each word would need no lock, but takes some thirty times as long. */
#include "comm/add.h"

#include "base/fpmode.h"
#include "kernel/reduce.h"

#define BLOCK_BYTES 16384

struct claim {
    sley_comm *comm;
    struct sley_add_lock *lock;
    int holder;  /* as last seen; the heir counts as one */
    bool booked; /* this thread is the heir, and not just another of its rank */
};

static bool try_lock(void *arg)
{
    struct claim *claim = arg;
    struct sley_add_lock *lock = claim->lock;
    const int32_t self = claim->comm->rank + 1;
    int32_t other = atomic_load(&lock->holder);
    if (other == 0) {
        const int32_t heir = atomic_load(&lock->heir);
        if (heir != 0 && !claim->booked)
            other = heir;
        else if (atomic_compare_exchange_strong(&lock->holder, &other, self))
            return true;
    }
    claim->holder = other - 1;
    return false;
}

/* A rank that adds in a loop holds the lock nearly all the time, and a sleeper would never find it
 * free. So a slow waiter books the next turn. */
static sley_status watch_holder(void *arg)
{
    struct claim *claim = arg;
    sley_comm *comm = claim->comm;
    if (atomic_compare_exchange_strong(&claim->lock->heir, &(int32_t){0}, comm->rank + 1))
        claim->booked = true;
    sley_status st = sley_control_status(comm->control);
    /* A rank may let go and then leave, so the lock is read again after its state. */
    if (st != SLEY_OK || !sley_member_gone(sley_comm_member(comm, claim->holder)) ||
        (atomic_load(&claim->lock->holder) != claim->holder + 1 &&
         atomic_load(&claim->lock->heir) != claim->holder + 1))
        return st;
    sley_fail_gone(comm->control, claim->holder);
    return sley_control_fail(comm->control, comm->rank);
}

/* Gives up only when no turn has ended for a whole timeout: ranks that work are not at fault. */
static bool await_lock(struct claim *claim)
{
    const sley_comm *comm = claim->comm;
    sley_status st = SLEY_OK;
    uint32_t turns = 0;
    do {
        turns = atomic_load(&claim->lock->turns);
        st = sley_wait(&(struct sley_wait){.ready = try_lock,
                                           .poll = watch_holder,
                                           .arg = claim,
                                           .bell = &claim->lock->bell,
                                           .patience = sley_local_patience(comm->patience),
                                           .timeout_us = comm->timeout_us});
    } while (st == SLEY_ETIMEDOUT && sley_control_status(comm->control) == SLEY_OK &&
             atomic_load(&claim->lock->turns) != turns);
    if (claim->booked)
        atomic_store(&claim->lock->heir, 0);
    return st == SLEY_OK;
}

static __attribute__((noinline)) sley_status acquire_slowly(struct claim claim)
{
    sley_comm *comm = claim.comm;
    if (await_lock(&claim))
        return SLEY_OK;
    sley_status st = sley_control_status(comm->control);
    if (st != SLEY_OK)
        return st;
    char who[128] = "";
    sley_append_member(who, sizeof who, comm->control, claim.holder);
    sley_fail(SLEY_ETIMEDOUT, "%s stalled in an atomic add, and rank %d waited %g s for it", who,
              comm->rank, (double)comm->timeout_us / 1e6);
    sley_rankset_add(&sley_error_last()->ranks, claim.holder);
    return sley_control_fail(comm->control, comm->rank);
}

static sley_status acquire(sley_comm *comm, struct sley_add_lock *lock)
{
    struct claim claim = {.comm = comm, .lock = lock};
    return try_lock(&claim) ? SLEY_OK : acquire_slowly(claim);
}

static void release(struct sley_add_lock *lock)
{
    /* Relaxed: only the holder writes it, and waiters look only for a change. */
    uint32_t turns = atomic_load_explicit(&lock->turns, memory_order_relaxed);
    atomic_store_explicit(&lock->turns, turns + 1, memory_order_relaxed);
    /* Release, paired with try_lock(): the next holder adds to these sums. */
    atomic_store_explicit(&lock->holder, 0, memory_order_release);
    /* The heir may miss this, for want of a fence that every add would pay for. It then polls. */
    if (atomic_load_explicit(&lock->heir, memory_order_relaxed) != 0)
        sley_bell_ring(&lock->bell);
}

static void add_block(const sley_comm *comm, void *dst, const void *src, size_t bytes,
                      sley_dtype dtype)
{
    sley_fpmode mode = sley_fpmode_enter();
    sley_reduce_local(comm->family, &(struct sley_reduction){
                                        .dst = dst,
                                        .dst_dtype = dtype,
                                        .src_dtype = dtype,
                                        .op = SLEY_SUM,
                                        .sources = 2,
                                        .src = (const void *[]){dst, src},
                                        .count = bytes >> __builtin_ctzll(sley_dtype_size(dtype))});
    sley_fpmode_leave(mode);
}

sley_status sley_comm_add(sley_comm *comm, struct sley_remote dst, const void *src, size_t bytes,
                          sley_dtype dtype)
{
    struct sley_member *owner = sley_comm_member(comm, dst.peer);
    for (size_t done = 0; done < bytes;) {
        size_t offset = dst.offset + done;
        size_t length =
            sley_min((int64_t)(bytes - done), (int64_t)(BLOCK_BYTES - offset % BLOCK_BYTES));
        struct sley_add_lock *lock = &owner->add_locks[offset / BLOCK_BYTES % SLEY_ADD_LOCKS];
        sley_status st = acquire(comm, lock);
        if (st != SLEY_OK)
            return st;
        add_block(comm, (char *)dst.address + done, (const char *)src + done, length, dtype);
        release(lock);
        done += length;
    }
    return SLEY_OK;
}
