/* One block's lane: its steps with the same block of every peer, and their bounded waits. Data is
 * only ever pushed, so a rank that has ended its kernel is needed no more. */
#ifndef SLEY_CUDA_LANE_CUH
#define SLEY_CUDA_LANE_CUH

#include "cuda/units.cuh"

namespace
{

/* The host commits a verdict as the communicator's failure within one of its polls. The kernel
 * stays until then, so that whoever has waited for it finds the failure. */
__device__ __noinline__ void deliver(sley_board *board, int64_t *place, int64_t verdict)
{
    const int64_t commit_us = 10000000;
    sley_device_release(place, verdict);
    sley_detail_patience patience;
    while (!patience.due() || (!sley_device_load(&board->failed) && !patience.expired(commit_us))) {
    }
}

/* Acquires, so that a later load sees all that the rank sent before it went. */
__device__ inline bool is_gone(const sley_board *board, int64_t rank)
{
    return sley_device_acquire(&board->gone[rank / 64]) >> rank % 64 & 1;
}

constexpr int TICKET_WORDS = sizeof(sley_ticket) / sizeof(int64_t);

__device__ inline int64_t ticket_word(const sley_ticket &ticket, int index)
{
    return index == 0 ? ticket.number : ticket.stamp[index - 1];
}

/* Leave the host a verdict on `peer`, and the evidence. */
__device__ __noinline__ void accuse(const sley_fabric &fabric, int peer, sley_cause verdict)
{
    sley_board *board = fabric.board;
    const int64_t *theirs = (const int64_t *)&((sley_arena *)fabric.arenas[peer])->current;
    for (int i = 0; i < TICKET_WORDS; i++) {
        sley_device_store((int64_t *)&board->tickets[fabric.rank] + i,
                          ticket_word(fabric.ticket, i));
        if (verdict == SLEY_VERDICT_DIFFERS)
            sley_device_store((int64_t *)&board->tickets[peer] + i, sley_device_load(theirs + i));
    }
    sley_device_store(&board->timeout_us, fabric.timeout_us);
    deliver(board, &board->verdicts[peer], verdict);
}

/* A wait for bits of a word, which `peer` sets, to have a value. */
struct Awaited {
    const int64_t *word;
    int64_t mask, value;
    int peer;

    __device__ bool has_come() const
    {
        return (sley_device_load(word) & mask) == value;
    }
};

/* False if it gave up, and the communicator has failed. */
__device__ __noinline__ bool spin(const sley_fabric &fabric, Awaited awaited)
{
    sley_detail_patience patience;
    while (!awaited.has_come()) {
        if (!patience.due())
            continue;
        if (sley_device_load(&fabric.board->failed))
            return false;
        sley_device_store(&fabric.board->waiting, fabric.ticket.number);
        bool gone = is_gone(fabric.board, awaited.peer);
        if ((gone || patience.expired(fabric.timeout_us)) && !awaited.has_come()) {
            accuse(fabric, awaited.peer, gone ? SLEY_VERDICT_GONE : SLEY_VERDICT_LATE);
            return false;
        }
    }
    return true;
}

/* Every thread of the block has a copy, and calls the functions that return bool together. Those
 * give false once the communicator has failed, and the kernel then ends. */
struct Lane {
    const sley_fabric &fabric;
    const int rank, ranks;
    uint32_t step = 0; /* the latest that it has begun */

    __device__ explicit Lane(const sley_fabric &given)
        : fabric(given), rank(given.rank), ranks(given.ranks)
    {
    }

    __device__ sley_arena *arena(int owner) const
    {
        return (sley_arena *)fabric.arenas[owner];
    }

    __device__ bool open()
    {
        step = (uint32_t)sley_device_load(&arena(rank)->steps[blockIdx.x]);
        bool failed = sley_device_load(&arena(rank)->failed) != 0;
        if (__syncthreads_or(failed))
            return false;
        if (blockIdx.x == 0 && threadIdx.x < TICKET_WORDS)
            sley_device_store((int64_t *)&arena(rank)->current + threadIdx.x,
                              ticket_word(fabric.ticket, (int)threadIdx.x));
        return true;
    }

    __device__ void close(bool well) const
    {
        if (!well)
            sley_device_store(&arena(rank)->failed, 1);
        else if (threadIdx.x == 0)
            sley_device_store(&arena(rank)->steps[blockIdx.x], step);
    }

    /* This block's part of the units starts here, and ends where the next block's starts. */
    __device__ int64_t first_unit(unsigned block) const
    {
        int64_t each = (fabric.units + gridDim.x - 1) / gridDim.x;
        return least((each + 7) / 8 * 8 * block, fabric.units); /* whole cache lines */
    }

    __device__ int64_t place(uint32_t of_step, int sender) const
    {
        return (blockIdx.x * 2 + of_step % 2) * ranks + sender;
    }

    /* Where `sender` leaves its data of a step for `owner`. */
    __device__ char *slot(uint32_t of_step, int owner, int sender) const
    {
        return fabric.arenas[owner] + fabric.slots_offset +
               place(of_step, sender) * fabric.slot_units * SLEY_UNIT;
    }

    __device__ int64_t *line(uint32_t of_step, int owner, int sender) const
    {
        return (int64_t *)((char *)(arena(owner) + 1) + place(of_step, sender) * SLEY_LINE_BYTES);
    }

    /* Slots to fill before the next meeting, and to read after the last. */
    __device__ char *outbox(int peer) const
    {
        return slot(step + 1, peer, rank);
    }

    __device__ char *inbox(int peer) const
    {
        return slot(step, rank, peer);
    }

    __device__ bool is_peer(int other) const
    {
        return other < ranks && other != rank;
    }

    __device__ int64_t flag() const
    {
        return (int64_t)((uint64_t)step << 32 | fabric.hash);
    }

    __device__ bool hear_from(int peer) const
    {
        const int64_t *word = &arena(rank)->flags[blockIdx.x][step % 2][peer];
        const int64_t steps = -(INT64_C(1) << 32);
        /* Acquire, paired with the release in meet(): the peer's block had filled the inbox. */
        int64_t seen = sley_device_acquire(word);
        if ((seen & steps) != (flag() & steps)) {
            if (!spin(fabric, {word, steps, flag() & steps, peer}))
                return false;
            seen = sley_device_acquire(word);
        }
        if (seen != flag())
            accuse(fabric, peer, SLEY_VERDICT_DIFFERS);
        return seen == flag();
    }

    /* Take a step: tell every peer, and hear from each. If `publishes`, they then see all that the
     * block has stored. That takes a fence, which data with flags of its own can do without. */
    __device__ bool meet(bool publishes = true)
    {
        step++;
        const int peer = (int)threadIdx.x;
        if (publishes)
            __syncthreads();
        if (is_peer(peer)) {
            int64_t *word = &arena(peer)->flags[blockIdx.x][step % 2][rank];
            if (publishes)
                sley_device_release(word, flag());
            else
                sley_device_store(word, flag());
        }
        return !__syncthreads_or(is_peer(peer) && !hear_from(peer));
    }
};

} // namespace

#endif
