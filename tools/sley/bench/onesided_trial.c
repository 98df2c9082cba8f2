#include "bench/onesided_trial.h"

#include "bench/timing.h"

#include <inttypes.h>
#include <math.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>

#define PAGE 4096
#define SAMPLE_BYTES (INT64_C(16) << 20) /* a sample repeats a transfer until it has moved this */
#define MIN_ROUNDS 5
#define ROUND_TRIPS 1000 /* in a sample */
#define SPINS_PER_YIELD 4096

/* The window's first word is a signal, and its data starts on the next page. Rank 1 sends every
 * value back. After -n it answers a burst of ROUND_TRIPS values from n + 1 on, in the form
 * n % BURST_FORMS; after STOP it ends. */
#define STOP INT64_MIN

static int64_t *signal_of(const struct onesided_trial *trial, int rank)
{
    return sley_window_data(trial->window, rank);
}

static char *data_of(const struct onesided_trial *trial, int rank)
{
    return (char *)signal_of(trial, rank) + PAGE;
}

/* Which kind of store hands a line over sooner depends on the CPU, so both are timed. Either
 * pairs with the load in await_bare(). */
#define FORM_LOCKED_CACHELINE ROUND_TRIP_FORMS
#define BURST_FORMS (ROUND_TRIP_FORMS + 1)

static void store_bare(int64_t *word, int64_t value, bool locked)
{
    if (locked)
        atomic_store((_Atomic int64_t *)word, value);
    else
        atomic_store_explicit((_Atomic int64_t *)word, value, memory_order_release);
}

static void await_bare(int64_t *word, int64_t value)
{
    for (unsigned spins = 1; atomic_load((_Atomic int64_t *)word) != value; spins++) {
#if defined(__x86_64__)
        __builtin_ia32_pause();
#endif
        if (spins % SPINS_PER_YIELD == 0)
            sched_yield(); /* the ranks may share a CPU */
    }
}

static sley_status answer_burst(const struct onesided_trial *trial, int64_t start)
{
    int64_t *own = signal_of(trial, 1);
    int64_t *theirs = signal_of(trial, 0);
    int form = (int)(start % BURST_FORMS);
    sley_status st = SLEY_OK;
    for (int64_t value = start + 1; value <= start + ROUND_TRIPS && st == SLEY_OK; value++) {
        if (form != FORM_SIGNAL) {
            await_bare(own, value);
            store_bare(theirs, value, form == FORM_LOCKED_CACHELINE);
            continue;
        }
        st = sley_signal_wait(trial->window, own, SLEY_EQ, value, 0, SLEY_TIMEOUT_DEFAULT, NULL);
        if (st == SLEY_OK)
            st = sley_signal(trial->window, own, SLEY_SIGNAL_SET, value, 0, NULL);
    }
    return st;
}

static sley_status answer(const struct onesided_trial *trial)
{
    int64_t *own = signal_of(trial, 1);
    sley_status st = SLEY_OK;
    for (int64_t seen = 0; st == SLEY_OK && seen != STOP;) {
        st = sley_signal_wait(trial->window, own, SLEY_NE, seen, 0, SLEY_TIMEOUT_NEVER, NULL);
        if (st == SLEY_OK)
            st = sley_signal_read(trial->window, &seen, own);
        if (st == SLEY_OK)
            st = sley_signal(trial->window, own, SLEY_SIGNAL_SET, seen, 0, NULL);
        if (st == SLEY_OK && seen < 0 && seen != STOP) {
            st = answer_burst(trial, -seen);
            seen = ROUND_TRIPS - seen;
        }
    }
    return st;
}

static sley_status round_trip(const struct onesided_trial *trial, int64_t *own, int64_t value)
{
    sley_status st = sley_signal(trial->window, own, SLEY_SIGNAL_SET, value, 1, NULL);
    if (st != SLEY_OK)
        return st;
    return sley_signal_wait(trial->window, own, SLEY_EQ, value, 1, SLEY_TIMEOUT_DEFAULT, NULL);
}

static sley_status run_round_trips(void *context, int form)
{
    struct onesided_trial *trial = context;
    int64_t *own = signal_of(trial, 0);
    int64_t *theirs = signal_of(trial, 1);
    bool locked = form == FORM_LOCKED_CACHELINE;
    trial->sent += BURST_FORMS - trial->sent % BURST_FORMS + form;
    sley_status st = round_trip(trial, own, -trial->sent);
    for (int i = 0; i < ROUND_TRIPS && st == SLEY_OK; i++) {
        if (form == FORM_SIGNAL) {
            st = round_trip(trial, own, ++trial->sent);
        } else {
            store_bare(theirs, ++trial->sent, locked);
            await_bare(own, trial->sent);
        }
    }
    return st;
}

sley_status onesided_time_round_trips(struct onesided_trial *trial, double us[ROUND_TRIP_FORMS])
{
    struct timing timing = {run_round_trips, trial, signal_of(trial, 1) ? BURST_FORMS : 1,
                            trial->seconds, .min_rounds = MIN_ROUNDS};
    sley_status st = timing_measure(&timing, trial->alone);
    timing.median_ms[FORM_CACHELINE] =
        fmin(timing.median_ms[FORM_CACHELINE], timing.median_ms[FORM_LOCKED_CACHELINE]);
    for (int form = 0; form < ROUND_TRIP_FORMS; form++)
        us[form] = timing.median_ms[form] * 1e3 / (ROUND_TRIPS + 1);
    return st;
}

struct transfer {
    struct onesided_trial *trial;
    bool get;
    int64_t bytes, repeats;
    sley_tensor local, remote, ping, pong;
    sley_tensor local_rows, remote_rows; /* the remote ones are twice their length apart */
    char *pointer;                       /* to rank 1's data, or to our own where there is none */
    int64_t compute_steps;
};

static sley_status move_direct(const struct transfer *t, const sley_tensor *local,
                               const sley_tensor *remote)
{
    sley_window *window = t->trial->window;
    return t->get ? sley_get(window, local, remote, 1, NULL)
                  : sley_put(window, remote, local, 1, NULL);
}

static sley_status move_staged(const struct transfer *t, const sley_tensor *pong)
{
    sley_window *window = t->trial->window;
    if (t->get)
        return sley_get_staged(window, &t->local, &t->remote, &t->ping, pong, 1, SLEY_MOVER_AUTO);
    return sley_put_staged(window, &t->remote, &t->local, &t->ping, pong, 1, SLEY_MOVER_AUTO);
}

/* A chain of dependent multiplications, which touches no memory. */
static void compute(int64_t steps)
{
    uint64_t value = 3;
    for (int64_t i = 0; i < steps; i++) {
        value *= value;
        __asm__ volatile("" : "+r"(value));
    }
}

static sley_status move_async(const struct transfer *t, int64_t compute_steps)
{
    sley_window *window = t->trial->window;
    sley_request request;
    sley_status st =
        t->get ? sley_get_async(window, &request, &t->local, &t->remote, 1, SLEY_MOVER_AUTO)
               : sley_put_async(window, &request, &t->remote, &t->local, 1, SLEY_MOVER_AUTO);
    compute(compute_steps);
    return st == SLEY_OK ? sley_request_wait(t->trial->comm, request, SLEY_TIMEOUT_DEFAULT) : st;
}

static sley_status move(const struct transfer *t, enum transfer_form form)
{
    switch (form) {
    case FORM_ASYNC:
        return move_async(t, 0);
    case FORM_OVERLAP:
        return move_async(t, t->compute_steps);
    case FORM_PINGPONG:
        return move_staged(t, &t->pong);
    case FORM_STAGED:
        return move_staged(t, NULL);
    case FORM_STRIDED:
        return move_direct(t, &t->local_rows, &t->remote_rows);
    case FORM_COMPUTE:
        compute(t->compute_steps);
        return SLEY_OK;
    case FORM_MEMCPY:
        memcpy(t->get ? t->local.data : t->pointer, t->get ? t->pointer : t->local.data, t->bytes);
        return SLEY_OK;
    default:
        return move_direct(t, &t->local, &t->remote);
    }
}

static sley_status run_transfers(void *context, int form)
{
    const struct transfer *t = context;
    struct onesided_trial *trial = t->trial;
    sley_status st = SLEY_OK;
    for (int64_t i = 0; i < t->repeats && st == SLEY_OK; i++) {
        st = move(t, form);
        if (st == SLEY_OK && trial->operation == ONESIDED_SIGNAL && form != FORM_COMPUTE)
            st = round_trip(trial, signal_of(trial, 0), ++trial->sent);
    }
    return st == SLEY_OK ? sley_flush(trial->window, NULL) : st;
}

/* Send words that depend on their place and on the form, one way by `form` and the other way
 * directly. */
static sley_status check_form(const struct transfer *t, enum transfer_form form)
{
    enum transfer_form plain = form == FORM_STRIDED ? form : FORM_DIRECT;
    struct transfer put = *t;
    struct transfer get = *t;
    put.get = false;
    get.get = true;
    int64_t *words = t->local.data;
    int64_t count = t->bytes / (int64_t)sizeof *words;
    for (int64_t i = 0; i < count; i++)
        words[i] = i * TRANSFER_FORMS + form;
    sley_status st = move(&put, t->get ? plain : form);
    if (st == SLEY_OK)
        st = sley_flush(t->trial->window, NULL);
    memset(words, -1, t->bytes);
    if (st == SLEY_OK)
        st = move(&get, t->get ? form : plain);
    for (int64_t i = 0; i < count && st == SLEY_OK; i++) {
        if (words[i] != i * TRANSFER_FORMS + form)
            st =
                sley_fail(SLEY_EMISMATCH,
                          "a transfer of %" PRId64 " bytes is wrong at word %" PRId64, t->bytes, i);
    }
    return st;
}

static sley_status run_direct_or_compute(void *context, int computes)
{
    return run_transfers(context, computes ? FORM_COMPUTE : FORM_DIRECT);
}

/* Make the computing last as long as a direct transfer. */
static sley_status match_compute(struct transfer *t)
{
    t->compute_steps = t->bytes / 16;
    struct timing timing = {run_direct_or_compute, t, 2, .min_rounds = MIN_ROUNDS};
    sley_status st = timing_measure(&timing, t->trial->alone);
    if (st == SLEY_OK)
        t->compute_steps =
            (int64_t)((double)t->compute_steps * timing.median_ms[0] / timing.median_ms[1]);
    return st;
}

sley_status onesided_time_transfers(struct onesided_trial *trial, double us[TRANSFER_FORMS],
                                    int64_t bytes)
{
    int64_t rows = bytes / STRIDED_ROW_BYTES;
    struct transfer t = {
        .trial = trial,
        .get = trial->operation == ONESIDED_GET,
        .bytes = bytes,
        .repeats = max64(SAMPLE_BYTES / max64(bytes, 4 * PAGE), 1),
        .local = sley_vector(trial->local, SLEY_U8, bytes),
        .remote = sley_vector(data_of(trial, 0), SLEY_U8, bytes),
        .ping = sley_vector(trial->tiles, SLEY_U8, trial->tile_bytes),
        .pong = sley_vector(trial->tiles + trial->tile_bytes, SLEY_U8, trial->tile_bytes),
        .local_rows = sley_matrix(trial->local, SLEY_U8, rows, STRIDED_ROW_BYTES),
        .remote_rows = sley_matrix(data_of(trial, 0), SLEY_U8, rows, STRIDED_ROW_BYTES),
        .pointer = data_of(trial, signal_of(trial, 1) ? 1 : 0),
    };
    t.remote_rows.stride[0] *= 2;
    sley_status st = SLEY_OK;
    for (int form = 0; form < TRANSFER_FORMS && st == SLEY_OK; form++) {
        if (form != FORM_COMPUTE && form != FORM_MEMCPY && form != FORM_OVERLAP)
            st = check_form(&t, form);
    }
    if (st == SLEY_OK)
        st = match_compute(&t);
    struct timing timing = {run_transfers, &t, TRANSFER_FORMS, trial->seconds,
                            .min_rounds = MIN_ROUNDS};
    if (st == SLEY_OK)
        st = timing_measure(&timing, trial->alone);
    for (int form = 0; form < TRANSFER_FORMS; form++)
        us[form] = timing.median_ms[form] * 1e3 / (double)t.repeats;
    return st;
}

static char *page_aligned(struct pool *pool, int64_t bytes)
{
    char *memory = pool_alloc(pool, bytes + PAGE, 1);
    return memory ? memory + -(uintptr_t)memory % PAGE : NULL;
}

sley_status onesided_trial_open(struct onesided_trial *trial, sley_comm *comm)
{
    trial->comm = comm;
    sley_status st = sley_window_create(&trial->window, comm, PAGE + 2 * trial->most_bytes, NULL);
    if (st != SLEY_OK)
        return st;
    if (sley_comm_rank(comm) == 1)
        return answer(trial);
    trial->local = page_aligned(&trial->pool, trial->most_bytes);
    trial->tiles = page_aligned(&trial->pool, 2 * trial->tile_bytes);
    if (!trial->local || !trial->tiles)
        return SLEY_ENOMEM;
    return sley_comm_init_all(&trial->alone, 1, NULL);
}

sley_status onesided_trial_close(struct onesided_trial *trial)
{
    sley_status st = SLEY_OK;
    if (sley_comm_rank(trial->comm) == 0)
        st = round_trip(trial, signal_of(trial, 0), STOP);
    sley_comm_destroy(trial->alone);
    pool_release(&trial->pool);
    return st == SLEY_OK ? sley_window_destroy(trial->window) : st;
}
