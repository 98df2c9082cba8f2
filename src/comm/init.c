/* The ways to make a first communicator. */
#include "base/log.h"
#include "base/memory.h"
#include "comm/lobby.h"
#include "comm/phase.h"

#include <sley/bind.h>

#include <stdlib.h>

static sley_status check_size(int size)
{
    if (size >= 1 && size <= SLEY_MAX_RANKS)
        return SLEY_OK;
    return sley_fail(SLEY_EINVAL, "size is %d; a communicator has 1 to %d ranks", size,
                     SLEY_MAX_RANKS);
}

static sley_status start_now(sley_comm *comm, const struct sley_config *config,
                             const struct sley_job *job)
{
    sley_status st = sley_lobby_join(comm, config, job, NULL);
    if (st != SLEY_OK)
        return st;
    sley_comm_advance(comm, SLEY_PHASE_READY);
    return SLEY_OK;
}

/* A start-up in the background. It lies in the handle's pool. */
struct errand {
    sley_comm *comm;
    struct sley_config config;
    struct sley_job job;
    struct sley_error error;
};

static void *errand_main(void *arg)
{
    struct errand *errand = arg;
    if (start_now(errand->comm, &errand->config, &errand->job) != SLEY_OK) {
        errand->error = *sley_error_last();
        sley_comm_advance(errand->comm, SLEY_PHASE_UNSTARTED);
    }
    return NULL;
}

static sley_status start_later(sley_comm *comm, const struct sley_config *config,
                               const struct sley_job *job)
{
    struct errand *errand = sley_pool_alloc(&comm->pool, sizeof *errand, "start-up");
    if (!errand)
        return SLEY_ENOMEM;
    *errand = (struct errand){.comm = comm, .config = *config, .job = *job};
    comm->background.start_error = &errand->error;
    return sley_comm_background(comm, "sley-init", errand_main, errand);
}

static sley_status init_rank(sley_comm **out, const struct sley_job *job, int rank, int size,
                             const sley_comm_options *options)
{
    if (!out)
        return sley_fail_null("comm");
    struct sley_config config;
    sley_status st = sley_config_read(&config, options, NULL, true);
    if (st == SLEY_OK)
        st = check_size(size);
    if (st != SLEY_OK)
        return st;
    if (rank < 0 || rank >= size)
        return sley_fail(SLEY_EINVAL, "rank is %d; it must be from 0 to %d", rank, size - 1);
    sley_comm *comm = NULL;
    st = sley_comm_create(&comm, &config, rank, size);
    if (st != SLEY_OK)
        return st;
    st = config.nonblocking ? start_later(comm, &config, job) : start_now(comm, &config, job);
    /* The peers have started, and a rank that is not bound still works. */
    if (st == SLEY_OK && config.bind && sley_comm_bind(comm) != SLEY_OK)
        sley_log(SLEY_LOG_WARN, "rank %d is not bound: %s", rank, sley_last_error());
    if (st == SLEY_OK)
        *out = comm;
    else
        sley_comm_free(comm);
    return st;
}

sley_status sley_comm_init(sley_comm **comm, const sley_unique_id *id, int rank, int size,
                           const sley_comm_options *options)
{
    struct sley_job job;
    sley_status st = sley_job_from_id(&job, id);
    job.root.spread = sley_job_spread(size);
    return st == SLEY_OK ? init_rank(comm, &job, rank, size, options) : st;
}

static sley_status gather_job(struct sley_job *job, int size, sley_allgather_fn *allgather,
                              void *arg)
{
    sley_unique_id own;
    sley_status st = sley_unique_id_create(&own);
    sley_unique_id *ids = st == SLEY_OK ? sley_alloc(size * sizeof *ids, "start-up") : NULL;
    if (!ids)
        return sley_error_last()->status;
    sley_fail(SLEY_ESYSTEM, "it gave no reason");
    st = allgather(ids, &own, sizeof own, arg);
    if (st != SLEY_OK)
        sley_fail(st, "the caller's allgather failed: %s", sley_last_error());
    bool spans = false;
    /* Rank 0's is read last, and stands. */
    for (int r = size - 1; st == SLEY_OK && r >= 0; r--) {
        uint64_t previous = job->root.host_key;
        if (sley_job_from_id(job, &ids[r]) != SLEY_OK)
            st = sley_fail(sley_error_last()->status,
                           "the caller's allgather gave bad bytes for rank %d: %s", r,
                           sley_last_error());
        spans = spans || (r < size - 1 && job->root.host_key != previous);
    }
    job->root.spread = spans ? SLEY_MANY_HOSTS : SLEY_ONE_HOST;
    free(ids);
    return st;
}

sley_status sley_comm_init_allgather(sley_comm **comm, sley_allgather_fn *allgather, void *arg,
                                     int rank, int size, const sley_comm_options *options)
{
    struct sley_job job = {0};
    sley_status st = allgather ? check_size(size) : sley_fail_null("allgather");
    if (st == SLEY_OK)
        st = gather_job(&job, size, allgather, arg);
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

sley_status sley_comm_init_all(sley_comm **comms, int size, const sley_comm_options *options)
{
    if (!comms)
        return sley_fail_null("comms");
    struct sley_config config;
    sley_status st = sley_config_read(&config, options, NULL, false);
    if (st == SLEY_OK)
        st = check_size(size);
    sley_comm *ranks[SLEY_MAX_RANKS] = {NULL};
    for (int r = 0; st == SLEY_OK && r < size; r++)
        st = sley_comm_create(&ranks[r], &config, r, size);
    if (st == SLEY_OK)
        st = sley_lobby_join_all(ranks, &config);
    for (int r = 0; r < SLEY_MAX_RANKS && ranks[r]; r++) {
        if (st == SLEY_OK) {
            sley_comm_advance(ranks[r], SLEY_PHASE_READY);
            comms[r] = ranks[r];
        } else {
            sley_comm_free(ranks[r]);
        }
    }
    return st;
}
