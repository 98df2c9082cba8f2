#include "onesided/engine.h"

#include "base/memory.h"
#include "base/options.h"
#include "base/thread.h"
#include "comm/phase.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SLOTS 64

/* Sharing less than this between two cores costs more in cache traffic than it gains. */
#define LEAST_SHARE (128 * 1024)

/* The measured crossover is kept within these, whatever the machine was doing at the time. */
#define LOWEST_CROSSOVER (8 * 1024)
#define HIGHEST_CROSSOVER (256 * 1024)
#define TRIALS 16
#define TRIAL_BYTES (32 * 1024)
#define TRIAL_TIMEOUT_US 1000

/* A handover that takes longer found no free core, which says nothing of later ones. */
#define AWAKE_HANDOVER_NS 20000
#define UNMEASURED_CROSSOVER (32 * 1024)

#define NO_CPU (-1)

/* One job at a time, in a ring. The three counters number the bytes of all the jobs that the slot
 * has held, so they only grow: a request is a value of `end`, and is complete for good once `moved`
 * has reached it. The other members belong to whoever has claimed bytes and not yet moved them. */
struct slot {
    _Alignas(SLEY_APART) _Atomic uint64_t end;
    _Atomic uint64_t claimed, moved;
    _Atomic uint64_t serial; /* of its job, from 1; the engine watches this line for its next */
    uint64_t start;
    struct sley_move *list; /* null if the job is `one` */
    struct sley_move one;
};

struct sley_engine {
    struct sley_part part;
    sley_comm *comm;
    uint64_t name; /* a multiple of SLOTS, not 0, that tells its requests from another engine's */
    int64_t crossover;
    pthread_t thread;
    cpu_set_t cpus;
    atomic_bool stopping, failed;

    _Alignas(SLEY_APART) pthread_mutex_t submitting;
    uint64_t submitted;
    atomic_int avoided; /* the CPU that the thread is kept off, or NO_CPU */
    _Alignas(SLEY_APART) struct sley_bell work;
    struct sley_bell progress;
    struct slot slots[SLOTS];
    char trial[2][TRIAL_BYTES];
};

/* Carry out bytes [from, to) of moves that are numbered one after another. */
static sley_status move_range(const struct sley_move *move, int64_t from, int64_t to)
{
    sley_status st = SLEY_OK;
    for (; st == SLEY_OK && to > 0; move++) {
        int64_t bytes = move->copy.bytes;
        if (from < bytes)
            st = sley_move_part(move, sley_max(from, 0), sley_min(to, bytes));
        from -= bytes;
        to -= bytes;
    }
    return st;
}

/* Move all that nobody has claimed before byte `end`. Each claim takes half of what is left: the
 * copies stay long, and two threads finish together. */
static void work_on(struct sley_engine *engine, struct slot *slot, uint64_t end)
{
    uint64_t from = atomic_load(&slot->claimed);
    while (from < end) {
        int64_t left = (int64_t)(end - from);
        int64_t bytes = left < 2 * LEAST_SHARE ? left : sley_round_up(left / 2, SLEY_APART);
        if (!atomic_compare_exchange_weak(&slot->claimed, &from, from + bytes))
            continue;
        int64_t first = (int64_t)(from - slot->start);
        if (move_range(slot->list ? slot->list : &slot->one, first, first + bytes) != SLEY_OK) {
            sley_comm_fail_here(engine->comm);
            atomic_store(&engine->failed, true);
        }
        /* Paired with the load in is_complete(): who sees the count sees the data. */
        if (atomic_fetch_add(&slot->moved, bytes) + bytes == end)
            sley_bell_ring(&engine->progress);
        from = atomic_load(&slot->claimed);
    }
}

struct cursor {
    struct sley_engine *engine;
    uint64_t job;
};

static bool has_work(void *arg)
{
    const struct cursor *cursor = arg;
    return atomic_load(&cursor->engine->slots[cursor->job % SLOTS].serial) > cursor->job ||
           atomic_load(&cursor->engine->stopping);
}

static void *engine_main(void *arg)
{
    struct sley_engine *engine = arg;
    /* Under this policy, waking up does not take a core from a rank that is computing. */
    pthread_setschedparam(pthread_self(), SCHED_BATCH, &(struct sched_param){0});
    for (struct cursor cursor = {engine, 0}; !atomic_load(&engine->stopping); cursor.job++) {
        sley_wait(&(struct sley_wait){.ready = has_work,
                                      .arg = &cursor,
                                      .bell = &engine->work,
                                      .patience = sley_local_patience(engine->comm->patience)});
        struct slot *slot = &engine->slots[cursor.job % SLOTS];
        __builtin_prefetch(&slot->one.copy); /* on its way while the claim is made */
        work_on(engine, slot, atomic_load(&slot->end));
    }
    return NULL;
}

/* The CPUs of the whole job. Ranks with different masks were bound by their launcher, perhaps to
 * one core each, and then the launcher's own mask says what else the job was given. */
static void find_cpus(cpu_set_t *cpus, const sley_comm *comm)
{
    const cpu_set_t *own = &sley_comm_member(comm, comm->rank)->cpus.mask;
    *cpus = *own;
    bool bound = false;
    for (int r = 0; r < comm->size; r++) {
        if (!sley_same_machine(comm->control, r, comm->rank))
            continue;
        const cpu_set_t *mask = &sley_comm_member(comm, r)->cpus.mask;
        bound = bound || !CPU_EQUAL(mask, own);
        CPU_OR(cpus, cpus, mask);
    }
    cpu_set_t launchers;
    if (bound && sched_getaffinity(getppid(), sizeof launchers, &launchers) == 0)
        CPU_OR(cpus, cpus, &launchers);
}

/* The scheduler tends to wake a thread on its waker's CPU, where nothing would overlap. */
static void keep_off(struct sley_engine *engine, int cpu)
{
    if (atomic_load(&engine->avoided) == cpu)
        return;
    atomic_store(&engine->avoided, cpu);
    cpu_set_t cpus = engine->cpus;
    if (cpu != NO_CPU && CPU_COUNT(&cpus) > 1)
        CPU_CLR(cpu, &cpus);
    pthread_setaffinity_np(engine->thread, sizeof cpus, &cpus);
}

struct awaited {
    struct sley_engine *engine;
    struct slot *slot;
    uint64_t end;
};

static bool is_complete(void *arg)
{
    const struct awaited *awaited = arg;
    return atomic_load(&awaited->slot->moved) >= awaited->end;
}

/* The waiter is about to sleep, so the engine may have its CPU. */
static sley_status offer_cpu(void *arg)
{
    const struct awaited *awaited = arg;
    keep_off(awaited->engine, NO_CPU);
    return SLEY_OK;
}

static bool await(struct awaited *awaited, int64_t timeout_us)
{
    return sley_wait(&(struct sley_wait){.ready = is_complete,
                                         .poll = offer_cpu,
                                         .arg = awaited,
                                         .bell = &awaited->engine->progress,
                                         .patience = awaited->engine->comm->patience,
                                         .timeout_us = timeout_us}) == SLEY_OK;
}

static void complete(struct sley_engine *engine, struct slot *slot)
{
    struct awaited awaited = {engine, slot, atomic_load(&slot->end)};
    if (is_complete(&awaited))
        return;
    work_on(engine, slot, awaited.end);
    await(&awaited, SLEY_TIMEOUT_NEVER);
}

static sley_request submit(struct sley_engine *engine, const struct sley_move *one,
                           struct sley_move *list, int64_t bytes)
{
    pthread_mutex_lock(&engine->submitting);
    keep_off(engine, sched_getcpu());
    uint64_t job = engine->submitted++;
    struct slot *slot = &engine->slots[job % SLOTS];
    complete(engine, slot);
    free(slot->list);
    slot->list = list;
    if (one)
        memcpy(&slot->one, one, sley_move_size(one));
    uint64_t end = (slot->start = atomic_load(&slot->end)) + bytes;
    /* Release, paired with the load of `end` that comes before every claim: it publishes the job.
     */
    atomic_store_explicit(&slot->end, end, memory_order_release);
    atomic_store(&slot->serial, job + 1);
    pthread_mutex_unlock(&engine->submitting);
    sley_bell_ring(&engine->work);
    return (sley_request){{engine->name + job % SLOTS, end}};
}

sley_request sley_engine_submit(struct sley_engine *engine, const struct sley_move *move)
{
    return submit(engine, move, NULL, move->copy.bytes);
}

sley_request sley_engine_submit_list(struct sley_engine *engine, struct sley_move *moves, int count)
{
    int64_t bytes = 0;
    for (int i = 0; i < count; i++)
        bytes += moves[i].copy.bytes;
    return submit(engine, NULL, moves, bytes);
}

static struct awaited awaited_by(struct sley_engine *engine, sley_request request)
{
    return (struct awaited){engine, &engine->slots[request.opaque[0] % SLOTS], request.opaque[1]};
}

/* As many bytes as the caller could copy while an empty job goes to the engine and comes back. */
static int64_t measure_crossover(struct sley_engine *engine)
{
    struct sley_region region = {.comm = engine->comm, .base = engine->trial[0]};
    struct sley_move move = {.region = &region, .kind = SLEY_MOVE_GET, .peer = engine->comm->rank};
    sley_copy_describe_run(&move.copy, engine->trial[1], engine->trial[0], 1);
    int64_t copy_ns = INT64_MAX;
    int64_t handover_ns = INT64_MAX;
    bool answered = true;
    for (int i = 0; answered && i < TRIALS; i++) {
        int64_t start = sley_now_ns();
        memcpy(engine->trial[1], engine->trial[0], TRIAL_BYTES);
        int64_t copied = sley_now_ns();
        struct awaited awaited = awaited_by(engine, sley_engine_submit(engine, &move));
        answered = await(&awaited, TRIAL_TIMEOUT_US);
        copy_ns = sley_min(copy_ns, copied - start);
        handover_ns = sley_min(handover_ns, sley_now_ns() - copied);
        complete(engine, awaited.slot);
    }
    if (handover_ns > AWAKE_HANDOVER_NS)
        return UNMEASURED_CROSSOVER;
    int64_t bytes = sley_round_up(TRIAL_BYTES * handover_ns / sley_max(copy_ns, 1), 1024);
    return sley_min(sley_max(bytes, LOWEST_CROSSOVER), HIGHEST_CROSSOVER);
}

static void drain(struct sley_engine *engine)
{
    for (int i = 0; i < SLOTS; i++)
        complete(engine, &engine->slots[i]);
}

static void engine_destroy(struct sley_part *part)
{
    struct sley_engine *engine = (struct sley_engine *)part;
    drain(engine);
    atomic_store(&engine->stopping, true);
    sley_bell_ring(&engine->work);
    pthread_join(engine->thread, NULL);
    for (int i = 0; i < SLOTS; i++)
        free(engine->slots[i].list);
    pthread_mutex_destroy(&engine->submitting);
    free(engine);
}

static sley_status engine_create(struct sley_part **part, sley_comm *comm)
{
    struct sley_engine *engine = sley_alloc(sizeof *engine, "the copy engine");
    if (!engine)
        return SLEY_ENOMEM;
    engine->part.destroy = engine_destroy;
    engine->comm = comm;
    engine->name = (sley_mix(sley_now_ns(), (uintptr_t)engine) | 1) * SLOTS;
    engine->avoided = NO_CPU;
    find_cpus(&engine->cpus, comm);
    sley_status st = sley_thread_start(&engine->thread, "sley-engine", engine_main, engine);
    if (st != SLEY_OK) {
        free(engine);
        return st;
    }
    pthread_mutex_init(&engine->submitting, NULL);
    bool one_cpu =
        CPU_COUNT(&engine->cpus) == 1 || sley_comm_member(comm, comm->rank)->cpus.quota == 1;
    engine->crossover = one_cpu ? INT64_MAX : measure_crossover(engine);
    *part = &engine->part;
    return SLEY_OK;
}

static sley_status engine_get(sley_comm *comm, struct sley_engine **engine)
{
    struct sley_part *part = NULL;
    sley_status st = sley_comm_part(comm, &part, SLEY_PART_ENGINE, engine_create);
    *engine = (struct sley_engine *)part;
    return st;
}

static struct sley_engine *engine_if_started(sley_comm *comm)
{
    return (struct sley_engine *)atomic_load(&comm->parts[SLEY_PART_ENGINE]);
}

sley_status sley_engine_choose(sley_comm *comm, struct sley_engine **engine, sley_mover mover,
                               int64_t bytes)
{
    *engine = NULL;
    if ((unsigned)mover > SLEY_MOVER_ENGINE)
        return sley_fail(SLEY_EINVAL, "mover is %d, which is not a sley_mover", (int)mover);
    bool automatic = mover == SLEY_MOVER_AUTO;
    if (mover == SLEY_MOVER_DIRECT || bytes < (automatic ? LOWEST_CROSSOVER : 1))
        return SLEY_OK;
    sley_status st = engine_get(comm, engine);
    if (st == SLEY_OK && automatic && bytes < (*engine)->crossover)
        *engine = NULL;
    return st;
}

void sley_engine_drain(sley_comm *comm)
{
    struct sley_engine *engine = engine_if_started(comm);
    if (engine)
        drain(engine);
}

sley_status sley_engine_crossover(sley_comm *comm, size_t *bytes)
{
    struct sley_engine *engine = NULL;
    sley_status st = sley_comm_check(comm);
    if (st != SLEY_OK)
        return st;
    if (!bytes)
        return sley_fail_null("bytes");
    st = engine_get(comm, &engine);
    if (st == SLEY_OK)
        *bytes = engine->crossover == INT64_MAX ? SIZE_MAX : (size_t)engine->crossover;
    return st;
}

/* Leaves `awaited` zeroed for a request that was complete from the start. */
static sley_status find_request(struct awaited *awaited, sley_comm *comm, sley_request request)
{
    *awaited = (struct awaited){0};
    sley_status st = sley_comm_check_handle(comm); /* a request may outlast a finalize */
    if (st != SLEY_OK || request.opaque[0] == 0)
        return st;
    struct sley_engine *engine = engine_if_started(comm);
    if (engine && request.opaque[0] - engine->name < SLOTS) {
        *awaited = awaited_by(engine, request);
        if (awaited->end <= atomic_load(&awaited->slot->end))
            return SLEY_OK;
    }
    return sley_fail(SLEY_EINVAL, "the request was not made on this communicator");
}

static sley_status outcome(struct awaited *awaited)
{
    if (!is_complete(awaited))
        return sley_pending("the transfer has not ended");
    const struct sley_engine *engine = awaited->engine;
    return atomic_load(&engine->failed) ? sley_control_status(engine->comm->control) : SLEY_OK;
}

sley_status sley_request_wait(sley_comm *comm, sley_request request, int64_t timeout_us)
{
    struct awaited awaited;
    sley_status st = find_request(&awaited, comm, request);
    if (st == SLEY_OK)
        st = sley_timeout_check(timeout_us);
    if (st != SLEY_OK || !awaited.engine)
        return st;
    if (timeout_us <= 0)
        work_on(awaited.engine, awaited.slot, awaited.end);
    await(&awaited, sley_comm_timeout(comm, timeout_us));
    return outcome(&awaited);
}

sley_status sley_request_test(sley_comm *comm, sley_request request)
{
    struct awaited awaited;
    sley_status st = find_request(&awaited, comm, request);
    return st == SLEY_OK && awaited.engine ? outcome(&awaited) : st;
}
