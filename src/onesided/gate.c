/* Gates: one leader for each rank signals and waits, and releases the rank's other threads. */
#include "base/memory.h"
#include "base/options.h"
#include "onesided/condition.h"
#include "onesided/signal.h"

#include <inttypes.h>
#include <stdlib.h>

struct sley_gate {
    const sley_window *window;
    int64_t *signals; /* signals[r] is the latest round that all of rank r's threads reached */
    int64_t own_offset;
    int threads;
    enum sley_patience patience;
    _Alignas(SLEY_APART) _Atomic uint64_t arrivals; /* over all rounds */
    _Alignas(SLEY_APART) _Atomic uint64_t opened;   /* the latest round that every rank reached */
    struct sley_bell bell;
    atomic_bool error_claimed, failed;
    struct sley_error error;
    int ranks[]; /* each signal's sender */
};

sley_status sley_gate_create(sley_gate **out, sley_window *window, int64_t *signals, int threads)
{
    sley_status st = sley_window_check(window);
    if (st != SLEY_OK)
        return st;
    const sley_comm *comm = window->region.comm;
    st = sley_signal_check(window, signals, comm->size);
    if (st != SLEY_OK)
        return st;
    if (!out)
        return sley_fail_null("gate");
    if (threads < 1)
        return sley_fail(SLEY_EINVAL, "threads is %d; a gate needs at least 1", threads);
    /* Peers may already have arrived, but only this rank sets its own signal. */
    int64_t used = atomic_load((_Atomic int64_t *)&signals[comm->rank]);
    if (used != 0)
        return sley_fail(SLEY_EINVAL,
                         "signals[%d] is %" PRId64 "; a new gate needs signals that start at zero",
                         comm->rank, used);
    sley_gate *gate = sley_alloc(sizeof *gate + comm->size * sizeof(int), "a gate");
    if (!gate)
        return SLEY_ENOMEM;
    gate->window = window;
    gate->signals = signals;
    gate->own_offset = sley_window_offset(window, (uintptr_t)&signals[comm->rank]);
    gate->threads = threads;
    gate->patience = threads > sley_comm_threads(comm) ? SLEY_WAIT_YIELD : comm->patience;
    for (int r = 0; r < comm->size; r++)
        gate->ranks[r] = r;
    *out = gate;
    return SLEY_OK;
}

void sley_gate_destroy(sley_gate *gate)
{
    free(gate);
}

/* Make this thread's last error the gate's, unless it has one. */
static sley_status fail_gate(sley_gate *gate)
{
    if (!atomic_exchange(&gate->error_claimed, true)) {
        gate->error = *sley_error_last();
        atomic_store(&gate->failed, true);
        sley_bell_ring(&gate->bell);
    }
    return sley_error_last()->status;
}

static sley_status lead(sley_gate *gate, uint64_t round, int64_t timeout_us)
{
    const sley_comm *comm = gate->window->region.comm;
    /* A signal alone would publish the puts to its own peer, but not to a third rank. */
    sley_status st = sley_region_flush(&gate->window->region);
    for (int i = 1; st == SLEY_OK && i <= comm->size; i++)
        st = sley_region_signal(&gate->window->region, (comm->rank + i) % comm->size,
                                gate->own_offset, round, false);
    struct sley_condition arrived = {.region = &gate->window->region,
                                     .first = gate->signals,
                                     .count = comm->size,
                                     .from = gate->ranks,
                                     .compare = SLEY_GE,
                                     .value = (int64_t)round};
    if (st == SLEY_OK)
        st = sley_condition_wait(&arrived, timeout_us);
    if (st != SLEY_OK)
        return fail_gate(gate);
    /* Paired with the load in is_released(): the followers see all that the leader has seen. */
    atomic_store(&gate->opened, round);
    sley_bell_ring(&gate->bell);
    return SLEY_OK;
}

struct follower {
    sley_gate *gate;
    uint64_t round;
};

static bool is_released(void *arg)
{
    const struct follower *follower = arg;
    return atomic_load(&follower->gate->opened) >= follower->round ||
           atomic_load(&follower->gate->failed);
}

/* Threads that have yet to arrive for the follower's round. */
static int64_t missing(const struct follower *follower)
{
    sley_gate *gate = follower->gate;
    return (int64_t)(follower->round * gate->threads - atomic_load(&gate->arrivals));
}

/* Once there is a leader, it decides how the round ends. */
static sley_status look_around(void *arg)
{
    const struct follower *follower = arg;
    if (missing(follower) <= 0)
        return SLEY_OK;
    return sley_control_status(follower->gate->window->region.comm->control);
}

static sley_status follow(sley_gate *gate, uint64_t round, int64_t timeout_us)
{
    const sley_comm *comm = gate->window->region.comm;
    struct follower follower = {gate, round};
    struct sley_wait wait = {.ready = is_released,
                             .poll = look_around,
                             .arg = &follower,
                             .bell = &gate->bell,
                             .patience = gate->patience,
                             .timeout_us = sley_comm_timeout(comm, timeout_us)};
    if (sley_wait(&wait) != SLEY_OK) {
        int64_t absent = missing(&follower);
        if (absent > 0 && sley_control_status(comm->control) == SLEY_OK) {
            sley_fail(SLEY_ETIMEDOUT,
                      "%" PRId64 " of the %d threads of rank %d did not reach the gate in %g s",
                      absent, gate->threads, comm->rank, (double)wait.timeout_us / 1e6);
            sley_rankset_add(&sley_error_last()->ranks, comm->rank);
        }
        if (absent > 0)
            return fail_gate(gate);
        wait.timeout_us = SLEY_TIMEOUT_NEVER;
        sley_wait(&wait);
    }
    return atomic_load(&gate->opened) >= round ? SLEY_OK : sley_error_raise(&gate->error);
}

sley_status sley_gate_pass(sley_gate *gate, int64_t timeout_us)
{
    sley_status st = gate ? sley_window_check(gate->window) : sley_fail_null("gate");
    if (st == SLEY_OK)
        st = sley_timeout_check(timeout_us);
    if (st != SLEY_OK)
        return st;
    if (atomic_load(&gate->failed))
        return sley_error_raise(&gate->error);
    /* Each arrival is also a release, so the leader has seen all that its fellows did. */
    uint64_t arrival = atomic_fetch_add(&gate->arrivals, 1);
    uint64_t round = arrival / gate->threads + 1;
    if (arrival + 1 == round * gate->threads)
        return lead(gate, round, timeout_us);
    return follow(gate, round, timeout_us);
}
