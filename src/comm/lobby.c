#include "comm/lobby.h"

#include "comm/enrol.h"
#include "comm/network/envoy.h"
#include "comm/phase.h"
#include "transport/rendezvous.h"

#include <unistd.h>

/* After a failure the usher stays this long for ranks that have not come yet. They would otherwise
 * wait out their deadline, and never learn the cause. */
#define LINGER_NS 1000000000

/* An usher that has been silent for this long, and for half the timeout, has stalled. */
#define SILENT_USHER_US 250000

/* The most by which hosts are expected to differ in when they start. */
#define START_SKEW_NS 3000000000

/* A rank that waits for the others to join. */
struct lobby {
    sley_comm *comm;
    const struct sley_lookout *lookout;
    int64_t since_ns;
    int64_t failed_ns; /* when this rank first saw a failure, or 0 */
    int next_probe;

    /* The usher's. */
    int present;               /* all ranks below this are in */
    struct sley_rankset met;   /* the ranks that have been let in or told of the failure */
    struct sley_error failure; /* kept here, since there may be no control block */
    int64_t leaves_ns;
    struct sley_envoy envoy;
    bool placed; /* all ranks have come, on several hosts */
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
    /* Ranks that a stalled usher has not let in may well be waiting at its socket. */
    bool attended = (sley_now_ns() - atomic_load(&comm->control->usher_ns)) / 1000 <
                    sley_max(SILENT_USHER_US, comm->timeout_us / 2);
    for (int r = 0; attended && r < comm->size; r++) {
        struct sley_member *member = sley_comm_member(comm, r);
        if (atomic_load(&member->state) < SLEY_MEMBER_PRESENT &&
            !atomic_load(&member->network.elsewhere))
            sley_rankset_add(&missing, r);
    }
    struct sley_error *error = sley_error_last();
    bool stalled = sley_rankset_next(&missing, 0) < 0;
    if (stalled)
        sley_rankset_add(&missing, comm->control->usher);
    sley_enrol_fail_late(comm, missing, stalled ? "stalled" : "did not join");
    sley_append_root_trouble(error->message, sizeof error->message, comm->control);
    return sley_control_fail(comm->control, comm->rank);
}

/* sley_comm_fail_here() for a rank that has no control block. */
static sley_status blame_self(const sley_comm *comm)
{
    sley_fail(sley_error_last()->status, "rank %d (pid %d): %s", comm->rank, getpid(),
              sley_last_error());
    sley_rankset_add(&sley_error_last()->ranks, comm->rank);
    return sley_error_last()->status;
}

static sley_status watch_outside(void *arg)
{
    struct lobby *lobby = arg;
    sley_comm *comm = lobby->comm;
    if (!atomic_load(&comm->aborted))
        return lobby->lookout ? lobby->lookout->poll(lobby->lookout->arg) : SLEY_OK;
    if (comm->control)
        return sley_comm_fail_aborted(comm);
    sley_fail(SLEY_EABORTED, "aborted the communicator");
    return blame_self(comm);
}

/* Another host sends news only once it has started, which may be a moment before this one. Its
 * failure is then for the first call to return, unless this host's start does not follow. */
static sley_status watch_failure(struct lobby *lobby)
{
    sley_comm *comm = lobby->comm;
    const int author = (int)atomic_load(&comm->control->failed_by) - 1;
    if (author < 0)
        return SLEY_OK;
    if (lobby->failed_ns == 0)
        lobby->failed_ns = sley_now_ns();
    if (sley_comm_is_remote(comm, author) && sley_now_ns() - lobby->failed_ns < START_SKEW_NS)
        return SLEY_OK;
    return sley_control_status(comm->control);
}

static sley_status watch_lobby(void *arg)
{
    struct lobby *lobby = arg;
    sley_comm *comm = lobby->comm;
    sley_status st = watch_failure(lobby);
    for (int i = 0; st == SLEY_OK && i < sley_min(comm->size, SLEY_MEMBERS_PER_POLL); i++) {
        int r = lobby->next_probe = (lobby->next_probe + 1) % comm->size;
        /* Once it or another host has started, a quick rank may have done its work and gone. */
        if (sley_member_gone(sley_comm_member(comm, r)) && !atomic_load(&comm->control->started) &&
            !sley_comm_is_remote(comm, r))
            st = fail_gone(comm, r);
    }
    return st == SLEY_OK ? watch_outside(lobby) : st;
}

/* Make the last error the end of start-up, unless it has one. */
static void usher_fail(struct lobby *lobby)
{
    sley_comm *comm = lobby->comm;
    if (lobby->failure.status != SLEY_OK)
        return;
    if (comm->control)
        sley_control_fail(comm->control, comm->rank);
    lobby->failure = *sley_error_last();
    sley_envoy_fail(&lobby->envoy);
    /* Latecomers have had their time, or will hear from their own lookouts. */
    bool lingers = lobby->failure.status != SLEY_ETIMEDOUT && !lobby->lookout;
    lobby->leaves_ns = lingers ? sley_now_ns() + LINGER_NS : 0;
}

static sley_status check_hello(const sley_comm *comm, const struct sley_hello *hello)
{
    int rank = hello->rank;
    if (hello->size != comm->size) {
        sley_fail(SLEY_EMISMATCH, "rank %d (pid %d) gives the size as %d, and rank %d as %d", rank,
                  hello->pid, hello->size, comm->rank, comm->size);
    } else if (hello->transport != comm->control->transport) {
        sley_fail(SLEY_EMISMATCH, "SLEY_TRANSPORT differs between rank %d and rank %d", rank,
                  comm->rank);
    } else if (atomic_load(&sley_comm_member(comm, rank)->state) != SLEY_MEMBER_ABSENT) {
        sley_fail(SLEY_EMISMATCH, "rank %d joined twice, as pid %d and as pid %d", rank,
                  sley_comm_member(comm, rank)->pid, hello->pid);
    } else {
        return SLEY_OK;
    }
    sley_rankset_add(&sley_error_last()->ranks, rank);
    return SLEY_EMISMATCH;
}

static sley_status usher_admit(void *arg, const struct sley_hello *hello)
{
    struct lobby *lobby = arg;
    /* It knows of the failure, so this is its next attempt. */
    if (lobby->failure.status != SLEY_OK && sley_rankset_has(&lobby->met, hello->rank))
        return SLEY_EPENDING;
    sley_rankset_add(&lobby->met, hello->rank);
    if (lobby->failure.status == SLEY_OK && check_hello(lobby->comm, hello) != SLEY_OK)
        usher_fail(lobby);
    if (lobby->failure.status != SLEY_OK)
        return sley_error_raise(&lobby->failure);
    struct sley_member *member = sley_comm_member(lobby->comm, hello->rank);
    member->pid = hello->pid;
    atomic_store(&member->state, SLEY_MEMBER_ADMITTED);
    return SLEY_OK;
}

static void usher_hung_up(void *arg, int rank, bool complained)
{
    struct lobby *lobby = arg;
    if (atomic_load(&sley_comm_member(lobby->comm, rank)->state) == SLEY_MEMBER_PRESENT)
        return;
    if (!complained)
        fail_gone(lobby->comm, rank);
    usher_fail(lobby);
}

static bool all_present(struct lobby *lobby)
{
    const sley_comm *comm = lobby->comm;
    while (lobby->present < comm->size &&
           atomic_load(&sley_comm_member(comm, lobby->present)->state) == SLEY_MEMBER_PRESENT)
        lobby->present++;
    return lobby->present == comm->size;
}

static bool all_met(const struct lobby *lobby)
{
    int rank = 0;
    const struct sley_rollcall *call = lobby->envoy.call;
    while (rank < lobby->comm->size &&
           (sley_rankset_has(&lobby->met, rank) || (call && sley_rankset_has(&call->roster, rank))))
        rank++;
    return rank == lobby->comm->size;
}

static bool usher_is_done(void *arg)
{
    struct lobby *lobby = arg;
    sley_comm *comm = lobby->comm;
    int64_t now = sley_now_ns();
    if (lobby->failure.status == SLEY_OK) {
        /* Ranks that waited at the socket while the usher was stopped are not the late ones. */
        int64_t away_ns = now - sley_max(atomic_load(&comm->control->usher_ns), lobby->since_ns);
        if (away_ns / 1000 > SILENT_USHER_US)
            lobby->since_ns += away_ns;
        atomic_store(&comm->control->usher_ns, now);
        sley_status st = watch_lobby(lobby);
        if (st == SLEY_OK && all_present(lobby))
            return true;
        if (st == SLEY_OK)
            st = sley_envoy_step(&lobby->envoy, &lobby->placed);
        if (lobby->placed)
            return true;
        if (st == SLEY_OK && comm->timeout_us > 0 &&
            (now - lobby->since_ns) / 1000 >= comm->timeout_us)
            st = fail_missing(comm);
        if (st == SLEY_OK)
            return false;
        usher_fail(lobby);
    }
    if (lobby->envoy.call)
        sley_envoy_step(&lobby->envoy, &(bool){false});
    return now >= lobby->leaves_ns || all_met(lobby) || atomic_load(&comm->aborted);
}

static int usher_descriptor(void *arg)
{
    return sley_envoy_descriptor(&((struct lobby *)arg)->envoy);
}

static sley_status be_usher(struct lobby *lobby, const struct sley_config *config,
                            const struct sley_job *job, int listener)
{
    sley_comm *comm = lobby->comm;
    sley_rankset_add(&lobby->met, comm->rank);
    lobby->envoy = (struct sley_envoy){
        .comm = comm, .job = job, .since_ns = lobby->since_ns, .poll = watch_lobby, .arg = lobby};
    sley_status st = sley_enrol_attach(comm, config);
    if (st == SLEY_OK)
        comm->control->usher = comm->rank;
    st = st == SLEY_OK ? sley_enrol_settle(comm, config) : blame_self(comm);
    if (st != SLEY_OK)
        usher_fail(lobby);
    struct sley_usher usher = {job,           comm->segment,    usher_admit, usher_hung_up,
                               usher_is_done, usher_descriptor, lobby};
    if (sley_rendezvous_serve(listener, &usher) != SLEY_OK) {
        blame_self(comm);
        usher_fail(lobby);
    }
    if (lobby->failure.status == SLEY_OK && !lobby->placed)
        sley_enrol_agree(comm->control, config);
    else if (lobby->failure.status == SLEY_OK &&
             sley_envoy_introduce(&lobby->envoy, config) != SLEY_OK)
        usher_fail(lobby);
    sley_envoy_close(&lobby->envoy);
    if (lobby->failure.status != SLEY_OK)
        return sley_error_raise(&lobby->failure);
    /* Only now that the socket is closed, so that the job's next communicator finds it free. */
    sley_enrol_start(comm->control);
    return SLEY_OK;
}

/* Whether it has started, or the rank is to connect to other hosts first. */
static bool is_called(void *arg)
{
    const sley_comm *comm = ((struct lobby *)arg)->comm;
    return atomic_load(&comm->control->started) ||
           (!comm->news && atomic_load(&comm->control->network.placed));
}

static sley_status await_call(struct lobby *lobby, int64_t timeout_us, int64_t since_ns)
{
    sley_comm *comm = lobby->comm;
    sley_status st = sley_wait(&(struct sley_wait){.ready = is_called,
                                                   .poll = watch_lobby,
                                                   .arg = lobby,
                                                   .bell = &comm->control->start_bell,
                                                   .patience = SLEY_WAIT_SLEEP,
                                                   .timeout_us = timeout_us,
                                                   .started_ns = since_ns});
    if (st == SLEY_OK)
        return SLEY_OK;
    return st == SLEY_ETIMEDOUT ? fail_missing(comm) : sley_control_fail(comm->control, comm->rank);
}

static sley_status be_guest(struct lobby *lobby, const struct sley_config *config, int connection)
{
    sley_comm *comm = lobby->comm;
    sley_status st = sley_enrol_attach(comm, config);
    st = st == SLEY_OK ? sley_enrol_settle(comm, config) : blame_self(comm);
    sley_rendezvous_hang_up(connection, st);
    if (st != SLEY_OK)
        return st;
    st = await_call(lobby, comm->timeout_us, lobby->since_ns);
    if (st != SLEY_OK || !atomic_load(&comm->control->network.placed))
        return st;
    st = sley_enrol_connect(comm);
    /* The usher has a deadline for each of the steps that are left, and knows who is late. */
    int64_t timeout_us =
        comm->timeout_us > 0 ? sley_min(comm->timeout_us, INT64_MAX / 4) * 2 + 2000000 : 0;
    return st == SLEY_OK ? await_call(lobby, timeout_us, 0) : st;
}

sley_status sley_lobby_join(sley_comm *comm, const struct sley_config *config,
                            const struct sley_job *given, const struct sley_lookout *lookout)
{
    if (comm->size == 1)
        return sley_lobby_join_all(&comm, config);
    struct sley_job located = *given;
    const struct sley_job *job = &located;
    int pretend_host = 0;
    sley_status st = sley_envoy_locate(&located, config, comm->size);
    if (st == SLEY_OK && config->transport != SLEY_TRANSPORT_TEST)
        st = sley_enrol_pretend_host(&pretend_host, config, comm->rank);
    if (st != SLEY_OK)
        return st;
    struct lobby lobby = {
        .comm = comm, .lookout = lookout, .since_ns = sley_now_ns(), .next_probe = comm->rank};
    struct sley_visitor visitor = {.job = job,
                                   .hello = {comm->rank, comm->size, getpid(), config->transport},
                                   .pretend_host = pretend_host,
                                   .timeout_us = comm->timeout_us,
                                   .poll = watch_outside,
                                   .arg = &lobby};
    int socket = -1;
    st = sley_rendezvous_arrive(&socket, &comm->segment, &visitor);
    for (int r = 0; lookout && visitor.usher_pid != 0 && r < comm->size; r++) {
        if (r != comm->rank && lookout->pid_of(lookout->arg, r) == visitor.usher_pid)
            sley_rankset_add(&sley_error_last()->ranks, r);
    }
    if (st == SLEY_OK)
        st = comm->segment ? be_guest(&lobby, config, socket)
                           : be_usher(&lobby, config, job, socket);
    if (st == SLEY_OK)
        sley_enrol_finish(comm);
    return st;
}
