/* The allreduce on buffers in windows. Each rank owns a slice of the message: it reads that slice
 * of every input where it lies, and the results go straight to every output. */
#include "collective/allreduce/run.h"

#include "kernel/bypass.h"
#include "onesided/window.h"

#include <string.h>

/* Results are made in blocks that stay in the first-level cache while they are handed out. */
#define BLOCK_BYTES 8192

/* Where a buffer is, in terms that a peer understands. */
struct address {
    uint64_t window; /* its number, or 0 for any other memory */
    int64_t offset;
};

struct addresses {
    struct address src, dst;
};

struct place {
    const struct sley_region *region;
    int64_t offset;
};

struct buffers {
    struct place src, dst;
};

struct work {
    const struct sley_run *run;
    const struct buffers *buffers; /* of each rank */
    bool by_get;
    int64_t start, bytes; /* this rank's slice */
};

static struct address address_of(const sley_comm *comm, const void *buffer, int64_t bytes)
{
    for (const sley_window *window = sley_windows_of(comm); window; window = window->next) {
        if (sley_window_holds(window, (uintptr_t)buffer, bytes))
            return (struct address){window->number, sley_window_offset(window, (uintptr_t)buffer)};
    }
    return (struct address){0};
}

static bool find_place(struct place *place, const sley_comm *comm, struct address address)
{
    const sley_window *window = address.window ? sley_windows_of(comm) : NULL;
    while (window && window->number != address.window)
        window = window->next;
    if (window)
        *place = (struct place){&window->region, address.offset};
    return window;
}

/* This is also the opening barrier: a rank that has posted has its input ready. */
static sley_status compare_addresses(const struct sley_run *run, struct buffers *buffers, bool *all)
{
    const sley_comm *comm = run->call->comm;
    const struct sley_allreduce *job = run->job;
    struct sley_exchange *exchange = run->exchange;
    struct sley_step step = {SLEY_LANE_PARTIALS, ++exchange->steps[SLEY_LANE_PARTIALS], true, 0};
    const struct addresses own = {address_of(comm, job->src, job->bytes),
                                  address_of(comm, job->dst, job->bytes)};
    memcpy(sley_exchange_outbox(exchange, &step), &own, sizeof own);
    const void *posted[SLEY_MAX_RANKS];
    sley_status st = sley_run_post(run, &step, sizeof own, SLEY_TO_ALL);
    if (st == SLEY_OK)
        st = sley_exchange_await_all(exchange, run->call, &step, posted);
    *all = st == SLEY_OK;
    for (int r = 0; *all && r < run->ranks; r++) {
        const struct addresses *theirs = r == run->rank ? &own : posted[r];
        *all = find_place(&buffers[r].src, comm, theirs->src) &&
               find_place(&buffers[r].dst, comm, theirs->dst);
    }
    return st;
}

static char *pointer_to(struct place place, int rank, int64_t offset)
{
    return sley_region_at(place.region, rank, place.offset + offset);
}

static char *output_of(const struct work *work, int rank, int64_t offset)
{
    return pointer_to(work->buffers[rank].dst, rank, offset);
}

static void reduce_into(const struct work *work, void *dst, void *copy, const void **inputs,
                        int64_t bytes)
{
    const struct sley_run *run = work->run;
    struct sley_reduction reduction =
        sley_run_reduction(run->job, run->ranks, inputs, bytes / sley_dtype_size(run->job->dtype));
    reduction.dst = dst;
    reduction.copy = copy;
    sley_reduce_local(run->channels.family, &reduction);
}

static void reduce_block(const struct work *work, int64_t offset, int64_t bytes)
{
    const struct sley_run *run = work->run;
    const void *inputs[SLEY_MAX_RANKS];
    for (int r = 0; r < run->ranks; r++)
        inputs[r] = pointer_to(work->buffers[r].src, r, offset);
    char *own = output_of(work, run->rank, offset);
    if (work->by_get) {
        reduce_into(work, own, NULL, inputs, bytes);
    } else if (run->streaming) {
        _Alignas(SLEY_LINE) char results[BLOCK_BYTES];
        reduce_into(work, results, NULL, inputs, bytes);
        for (int i = 0; i < run->ranks; i++)
            sley_bypass_copy(output_of(work, (run->rank + i) % run->ranks, offset), results, bytes);
    } else {
        reduce_into(work, own, output_of(work, (run->rank + 1) % run->ranks, offset), inputs,
                    bytes);
        for (int i = 2; i < run->ranks; i++)
            memcpy(output_of(work, (run->rank + i) % run->ranks, offset), own, bytes);
    }
}

static void reduce_range(void *arg, int64_t first, int64_t bytes)
{
    const struct work *work = arg;
    bool hands_out = !work->by_get && (work->run->streaming || work->run->ranks > 2);
    int64_t block = hands_out ? BLOCK_BYTES : bytes;
    for (int64_t done = 0; done < bytes; done += block)
        reduce_block(work, work->start + first + done, sley_min(block, bytes - done));
    if (work->run->streaming)
        sley_bypass_fence();
}

/* With no pointers to peers, their inputs are fetched into a partial slot. Every rank has entered
 * this operation, so no slot has a reader. */
static sley_status reduce_fetched(const struct work *work, int64_t offset, int64_t bytes)
{
    const struct sley_run *run = work->run;
    char *room =
        sley_exchange_outbox(run->exchange, &(struct sley_step){.lane = SLEY_LANE_PARTIALS});
    const void *inputs[SLEY_MAX_RANKS];
    sley_status st = SLEY_OK;
    for (int r = 0; st == SLEY_OK && r < run->ranks; r++, room += run->exchange->piece) {
        struct place src = work->buffers[r].src;
        st = sley_region_get(src.region, room, r, src.offset + offset, bytes);
        inputs[r] = room;
    }
    if (st != SLEY_OK)
        return st;
    char *own = output_of(work, run->rank, offset);
    reduce_into(work, own, NULL, inputs, bytes);
    for (int i = 1; st == SLEY_OK && !work->by_get && i < run->ranks; i++) {
        int peer = (run->rank + i) % run->ranks;
        struct place dst = work->buffers[peer].dst;
        st = sley_region_put(dst.region, peer, dst.offset + offset, own, bytes);
    }
    return st;
}

static sley_status reduce_slice(struct work *work)
{
    const struct sley_run *run = work->run;
    if (!run->call->comm->transport) {
        sley_channels_run(&run->channels, reduce_range, work, work->bytes, 1);
        return SLEY_OK;
    }
    int64_t piece = run->exchange->piece;
    sley_status st = SLEY_OK;
    for (int64_t done = 0; st == SLEY_OK && done < work->bytes; done += piece)
        st = reduce_fetched(work, work->start + done, sley_min(piece, work->bytes - done));
    return st;
}

static sley_status get_slices(const struct work *work, int64_t share)
{
    const struct sley_run *run = work->run;
    sley_status st = SLEY_OK;
    for (int i = 1; st == SLEY_OK && i < run->ranks; i++) {
        int owner = (run->rank + i) % run->ranks;
        int64_t bytes = sley_exchange_piece(run->job->bytes, share, owner);
        if (bytes == 0)
            continue;
        struct place from = work->buffers[owner].dst;
        char *own = output_of(work, run->rank, owner * share);
        if (sley_region_is_direct(from.region, owner))
            sley_channels_copy(&run->channels, own, pointer_to(from, owner, owner * share), bytes,
                               run->streaming);
        else
            st = sley_region_get(from.region, own, owner, from.offset + owner * share, bytes);
    }
    return st;
}

sley_status sley_run_in_windows(const struct sley_run *run, bool by_get, bool *done)
{
    *done = false;
    /* Windows are made and destroyed by all ranks together, so they agree on this. */
    if (!sley_windows_of(run->call->comm))
        return SLEY_OK;
    struct buffers buffers[SLEY_MAX_RANKS];
    sley_status st = compare_addresses(run, buffers, done);
    if (!*done)
        return st;

    int64_t share = sley_exchange_share(run->exchange, run->job->bytes);
    struct work work = {run, buffers, by_get, run->rank * share,
                        sley_exchange_piece(run->job->bytes, share, run->rank)};
    st = reduce_slice(&work);
    if (st == SLEY_OK && by_get)
        st = sley_exchange_sync(run->call);
    if (st == SLEY_OK && by_get)
        st = get_slices(&work, share);
    /* After this no peer touches the caller's buffers. */
    if (st == SLEY_OK)
        st = sley_exchange_sync(run->call);
    /* A peer that gave up in that wait has its buffers back, and may have changed them before this
     * rank read them. It committed the failure first. */
    return st == SLEY_OK ? sley_control_status(run->call->comm->control) : st;
}

struct sley_cost sley_windows_cost(const struct sley_load *load)
{
    double others = (load->ranks - 1) / load->ranks;
    double each = others * load->peer + load->copy;
    return (struct sley_cost){2, 2 * (load->ranks - 1), each, each};
}
