/* Start-up for all the ranks at once, in one process. */
#include "comm/lobby.h"

#include "base/memory.h"
#include "comm/enrol.h"
#include "comm/network/envoy.h"

#include <stdlib.h>

static sley_status join_at_once(sley_comm **ranks, const struct sley_config *config)
{
    struct sley_config together = *config;
    together.watched = false;
    int size = ranks[0]->size;
    for (int r = 0; r < size; r++) {
        if (r > 0) {
            ranks[r]->segment = ranks[0]->segment;
            sley_segment_retain(ranks[r]->segment);
        }
        sley_status st = sley_enrol_attach(ranks[r], &together);
        if (st == SLEY_OK)
            st = sley_enrol_settle(ranks[r], &together);
        if (st != SLEY_OK)
            return st;
    }
    sley_enrol_agree(ranks[0]->control, &together);
    sley_enrol_start(ranks[0]->control);
    for (int r = 0; r < size; r++)
        sley_enrol_finish(ranks[r]);
    return SLEY_OK;
}

struct joiner {
    pthread_t thread;
    sley_comm *comm;
    const struct sley_config *config;
    const struct sley_job *job;
    struct sley_error error;
};

static void *joiner_main(void *arg)
{
    struct joiner *joiner = arg;
    if (sley_lobby_join(joiner->comm, joiner->config, joiner->job, NULL) != SLEY_OK)
        joiner->error = *sley_error_last();
    return NULL;
}

/* Ranks that pretend to be on several hosts start as any others do, each on a thread. */
static sley_status join_apart(sley_comm **ranks, const struct sley_config *config,
                              const struct sley_job *job)
{
    int size = ranks[0]->size;
    struct joiner *joiners = sley_alloc(size * sizeof *joiners, "start-up");
    if (!joiners)
        return SLEY_ENOMEM;
    sley_status st = SLEY_OK;
    int started = 0;
    while (st == SLEY_OK && started < size) {
        joiners[started] = (struct joiner){.comm = ranks[started], .config = config, .job = job};
        st = sley_thread_start(&joiners[started].thread, "sley-init", joiner_main,
                               &joiners[started]);
        started += st == SLEY_OK;
    }
    for (int r = 0; st != SLEY_OK && r < started; r++)
        atomic_store(&ranks[r]->aborted, true);
    for (int r = 0; r < started; r++) {
        pthread_join(joiners[r].thread, NULL);
        if (st == SLEY_OK && joiners[r].error.status != SLEY_OK)
            st = sley_error_raise(&joiners[r].error);
    }
    free(joiners);
    return st;
}

sley_status sley_lobby_join_all(sley_comm **ranks, const struct sley_config *config)
{
    struct sley_job job;
    sley_status st = sley_job_create(&job);
    if (st == SLEY_OK)
        st = sley_envoy_locate(&job, config, ranks[0]->size);
    if (st != SLEY_OK)
        return st;
    return job.root.spread == SLEY_MANY_HOSTS ? join_apart(ranks, config, &job)
                                              : join_at_once(ranks, config);
}
