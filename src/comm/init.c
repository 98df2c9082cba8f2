/* Start-up: from a job and a rank number to a running communicator. */
#include "comm/comm.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/settings.h"
#include "base/thread.h"
#include "transport/rendezvous.h"

#include <inttypes.h>
#include <unistd.h>

/* The caller's options over the settings. */
struct config {
    int size;
    int64_t timeout_us;
    int threads; /* 0 for the rank's share */
    int transport;
    const struct sley_family *family;
    struct sley_cpus cpus;
};

static sley_status read_config(struct config *config, int size, const sley_comm_options *given)
{
    sley_comm_options options;
    sley_status st = sley_options_read(&options, sizeof options, given, "sley_comm_options");
    if (st == SLEY_OK)
        st = sley_timeout_check(options.timeout_us);
    if (st == SLEY_OK)
        st = sley_settings_check();
    if (st == SLEY_OK)
        st = sley_family_get(&config->family);
    if (st != SLEY_OK)
        return st;
    if (size < 1 || size > SLEY_MAX_RANKS)
        return sley_fail(SLEY_EINVAL, "size is %d; a communicator has 1 to %d ranks", size,
                         SLEY_MAX_RANKS);
    if (options.threads < 0 || options.threads > SLEY_MAX_THREADS)
        return sley_fail(SLEY_EINVAL,
                         "threads is %" PRId64 "; a rank has 1 to %d, or 0 for its share",
                         options.threads, SLEY_MAX_THREADS);
    if (options.timeout_us == SLEY_TIMEOUT_DEFAULT)
        options.timeout_us = sley_setting_number(SLEY_SETTING_TIMEOUT);
    if (options.threads == 0)
        options.threads = sley_setting_number(SLEY_SETTING_THREADS);
    config->size = size;
    config->timeout_us = options.timeout_us > 0 ? options.timeout_us : SLEY_TIMEOUT_NEVER;
    config->threads = (int)options.threads;
    config->transport = (int)sley_setting_number(SLEY_SETTING_TRANSPORT);
    sley_cpus_read(&config->cpus);
    return SLEY_OK;
}

static sley_comm *handle_create(const struct config *config, int rank)
{
    sley_comm *comm = sley_alloc(sizeof *comm, "a communicator");
    if (!comm)
        return NULL;
    comm->rank = rank;
    comm->size = config->size;
    comm->timeout_us = config->timeout_us;
    comm->family = config->family;
    comm->fork_generation = sley_fork_generation();
    pthread_mutex_init(&comm->parts_lock, NULL);
    sley_order_init(&comm->order);
    return comm;
}

/* Map the control block of the handle's segment. A handle with no segment founds one. */
static sley_status attach(sley_comm *comm, const struct config *config)
{
    bool founder = !comm->segment;
    int64_t bytes = sley_control_bytes(comm->size);
    sley_status st = founder ? sley_segment_create(&comm->segment) : SLEY_OK;
    void *block = NULL;
    if (st == SLEY_OK)
        st = sley_segment_map(comm->segment, &block, 0, bytes);
    if (st != SLEY_OK)
        return st;
    st = founder ? sley_segment_reserve(comm->segment, 0, bytes) : SLEY_OK;
    if (st != SLEY_OK) {
        sley_segment_unmap(comm->segment, block);
        return st;
    }
    comm->control = block;
    if (founder)
        sley_control_init(comm->control, comm->size, config->transport);
    return SLEY_OK;
}

static void wake_peer(void *arg, int peer)
{
    sley_bell_ring(&sley_comm_member(arg, peer)->bell);
}

/* Fill in the rank's record. Ranks that all share one process need no watching. */
static sley_status settle(sley_comm *comm, const struct config *config, bool watched)
{
    struct sley_member *self = sley_comm_member(comm, comm->rank);
    if (atomic_load(&self->state) == SLEY_MEMBER_ABSENT)
        self->pid = getpid();
    self->threads = config->threads;
    self->cpus = config->cpus;
    sley_status st = watched ? sley_keeper_start(&comm->keeper, self) : SLEY_OK;
    if (st == SLEY_OK && comm->rank == 0)
        st = sley_tuning_read(&comm->control->tuning, comm->size);
    if (st == SLEY_OK && config->transport == SLEY_TRANSPORT_TEST)
        st = sley_delayed_open(&comm->transport, comm->rank, wake_peer, comm);
    if (st != SLEY_OK)
        return sley_comm_fail_here(comm);
    atomic_store(&self->state, SLEY_MEMBER_PRESENT);
    return SLEY_OK;
}

static void start(struct sley_control *control)
{
    sley_control_share_cpus(control);
    atomic_store(&control->started, 1);
    sley_bell_ring(&control->start_bell);
}

static void finish(sley_comm *comm)
{
    comm->patience = comm->control->crowded ? SLEY_WAIT_YIELD : SLEY_WAIT_SPIN;
    sley_log(SLEY_LOG_INFO, "rank %d of %d: %s kernels, threads %d, %s", comm->rank, comm->size,
             comm->family->name, sley_comm_threads(comm),
             comm->control->crowded ? "sharing cores" : "a core for each");
}

/* A rank that waits for the others to join. */
struct lobby {
    sley_comm *comm;
    int64_t since_ns;
    int present; /* the usher's count: all ranks below this are in */
    int next_probe;
};

static sley_status fail_gone(sley_comm *comm, int rank)
{
    sley_fail_gone(comm->control, rank);
    sley_append(sley_error_last()->message, sizeof sley_error_last()->message, " during start-up");
    return sley_control_fail(comm->control, comm->rank);
}

static sley_status fail_missing(sley_comm *comm)
{
    struct sley_rankset missing = {0};
    for (int r = 0; r < comm->size; r++) {
        if (atomic_load(&sley_comm_member(comm, r)->state) < SLEY_MEMBER_PRESENT)
            sley_rankset_add(&missing, r);
    }
    struct sley_error *error = sley_error_last();
    sley_fail(SLEY_ETIMEDOUT, "start-up of %d ranks timed out after %g s: ", comm->size,
              (double)comm->timeout_us / 1e6);
    if (sley_rankset_next(&missing, 0) < 0)
        sley_rankset_add(&missing, comm->control->usher);
    error->ranks = missing;
    sley_append_ranks(error->message, sizeof error->message, &missing);
    sley_append(error->message, sizeof error->message, " did not join");
    return sley_control_fail(comm->control, comm->rank);
}

static sley_status watch_lobby(void *arg)
{
    struct lobby *lobby = arg;
    sley_comm *comm = lobby->comm;
    sley_status st = sley_control_status(comm->control);
    for (int i = 0; st == SLEY_OK && i < sley_min(comm->size, SLEY_MEMBERS_PER_POLL); i++) {
        int r = lobby->next_probe++ % comm->size;
        /* Once it has started, a quick rank may have done its work and gone. */
        if (sley_member_gone(sley_comm_member(comm, r)) && !atomic_load(&comm->control->started))
            st = fail_gone(comm, r);
    }
    return st;
}

static sley_status usher_admit(void *arg, const struct sley_hello *hello)
{
    sley_comm *comm = ((struct lobby *)arg)->comm;
    int rank = hello->rank;
    if (hello->size != comm->size || rank < 0 || rank >= comm->size) {
        sley_fail(SLEY_EMISMATCH, "rank %d (pid %d) gives the size as %d, and rank %d as %d", rank,
                  hello->pid, hello->size, comm->rank, comm->size);
    } else if (hello->transport != comm->control->transport) {
        sley_fail(SLEY_EMISMATCH, "SLEY_TRANSPORT differs between rank %d and rank %d", rank,
                  comm->rank);
    } else if (atomic_load(&sley_comm_member(comm, rank)->state) != SLEY_MEMBER_ABSENT) {
        sley_fail(SLEY_EMISMATCH, "rank %d joined twice, as pid %d and as pid %d", rank,
                  sley_comm_member(comm, rank)->pid, hello->pid);
    } else {
        sley_comm_member(comm, rank)->pid = hello->pid;
        atomic_store(&sley_comm_member(comm, rank)->state, SLEY_MEMBER_ADMITTED);
        return SLEY_OK;
    }
    if (rank >= 0 && rank < SLEY_MAX_RANKS)
        sley_rankset_add(&sley_error_last()->ranks, rank);
    return SLEY_EMISMATCH;
}

static sley_status usher_hung_up(void *arg, int rank)
{
    sley_comm *comm = ((struct lobby *)arg)->comm;
    bool settled = atomic_load(&sley_comm_member(comm, rank)->state) == SLEY_MEMBER_PRESENT;
    return settled ? SLEY_OK : fail_gone(comm, rank);
}

static sley_status usher_poll(void *arg, bool *done)
{
    struct lobby *lobby = arg;
    sley_comm *comm = lobby->comm;
    while (lobby->present < comm->size &&
           atomic_load(&sley_comm_member(comm, lobby->present)->state) == SLEY_MEMBER_PRESENT)
        lobby->present++;
    *done = lobby->present == comm->size;
    sley_status st = watch_lobby(lobby);
    if (st == SLEY_OK && !*done && comm->timeout_us > 0 &&
        (sley_now_ns() - lobby->since_ns) / 1000 >= comm->timeout_us)
        return fail_missing(comm);
    return st;
}

static sley_status usher(struct lobby *lobby, const struct sley_job *job, int listener)
{
    sley_comm *comm = lobby->comm;
    comm->control->usher = comm->rank;
    struct sley_usher rules = {job, comm->segment, usher_admit, usher_hung_up, usher_poll, lobby};
    if (sley_rendezvous_serve(listener, &rules) != SLEY_OK)
        return sley_control_fail(comm->control, comm->rank);
    /* Only now that the socket is closed, so that the job's next communicator finds it free. */
    start(comm->control);
    return SLEY_OK;
}

static bool has_started(void *arg)
{
    return atomic_load(&((struct lobby *)arg)->comm->control->started);
}

static sley_status await_start(struct lobby *lobby)
{
    sley_comm *comm = lobby->comm;
    sley_status st = sley_wait(&(struct sley_wait){.ready = has_started,
                                                   .poll = watch_lobby,
                                                   .arg = lobby,
                                                   .bell = &comm->control->start_bell,
                                                   .patience = SLEY_WAIT_SLEEP,
                                                   .timeout_us = comm->timeout_us,
                                                   .started_ns = lobby->since_ns});
    return st == SLEY_ETIMEDOUT ? fail_missing(comm) : st;
}

static sley_status join(sley_comm *comm, const struct config *config, const struct sley_job *job)
{
    struct lobby lobby = {.comm = comm, .since_ns = sley_now_ns(), .next_probe = comm->rank};
    struct sley_hello hello = {comm->rank, comm->size, getpid(), config->transport};
    int socket = -1;
    sley_status st = sley_rendezvous_arrive(&socket, &comm->segment, job, &hello, comm->timeout_us);
    if (st != SLEY_OK)
        return st;
    bool first = !comm->segment;
    st = attach(comm, config);
    if (st == SLEY_OK)
        st = settle(comm, config, true);
    if (st == SLEY_OK && first)
        return usher(&lobby, job, socket);
    close(socket);
    return st == SLEY_OK ? await_start(&lobby) : st;
}

static sley_status init_rank(sley_comm **out, const struct sley_job *job, int rank, int size,
                             const sley_comm_options *options)
{
    if (!out)
        return sley_fail_null("comm");
    struct config config = {0};
    sley_status st = read_config(&config, size, options);
    if (st != SLEY_OK)
        return st;
    if (rank < 0 || rank >= size)
        return sley_fail(SLEY_EINVAL, "rank is %d; it must be from 0 to %d", rank, size - 1);
    if (size == 1)
        return sley_comm_init_all(out, 1, options);
    sley_comm *comm = handle_create(&config, rank);
    st = comm ? join(comm, &config, job) : SLEY_ENOMEM;
    if (st != SLEY_OK) {
        sley_comm_destroy(comm);
        return st;
    }
    finish(comm);
    *out = comm;
    return SLEY_OK;
}

sley_status sley_comm_init(sley_comm **comm, const sley_unique_id *id, int rank, int size,
                           const sley_comm_options *options)
{
    struct sley_job job;
    sley_status st = sley_job_from_id(&job, id);
    return st == SLEY_OK ? init_rank(comm, &job, rank, size, options) : st;
}

sley_status sley_comm_init_env(sley_comm **comm, const sley_comm_options *options)
{
    struct sley_job job;
    int rank = 0;
    int size = 0;
    sley_status st = sley_job_from_env(&job, &rank, &size);
    return st == SLEY_OK ? init_rank(comm, &job, rank, size, options) : st;
}

static sley_status add_thread_rank(sley_comm **ranks, int rank, const struct config *config)
{
    sley_comm *comm = ranks[rank] = handle_create(config, rank);
    if (!comm)
        return SLEY_ENOMEM;
    if (rank > 0) {
        comm->segment = ranks[0]->segment;
        sley_segment_retain(comm->segment);
    }
    sley_status st = attach(comm, config);
    return st == SLEY_OK ? settle(comm, config, false) : st;
}

sley_status sley_comm_init_all(sley_comm **comms, int size, const sley_comm_options *options)
{
    if (!comms)
        return sley_fail_null("comms");
    struct config config = {0};
    sley_comm *ranks[SLEY_MAX_RANKS] = {NULL};
    sley_status st = read_config(&config, size, options);
    int made = 0;
    while (st == SLEY_OK && made < size)
        st = add_thread_rank(ranks, made++, &config);
    for (int r = 0; r < made; r++) {
        if (st != SLEY_OK) {
            sley_comm_destroy(ranks[r]);
            continue;
        }
        if (r == 0)
            start(ranks[r]->control);
        finish(ranks[r]);
        comms[r] = ranks[r];
    }
    return st;
}
