#include "stream/team.h"

#include "base/memory.h"
#include "base/thread.h"
#include "base/util.h"

#include <stdlib.h>

struct worker {
    struct sley_team *team;
    pthread_t thread;
};

struct sley_team {
    /* Written by the caller of a run. The increment of `runs` publishes `fn` and `arg`. */
    sley_team_fn *fn; /* null tells the workers to end */
    void *arg;
    _Atomic uint64_t runs;
    struct sley_bell started;
    enum sley_patience patience;
    int worker_count;

    /* Written by the workers: how many shares they have done, over all runs. */
    _Alignas(SLEY_APART) _Atomic uint64_t shares;
    struct sley_bell finished;
    struct worker workers[];
};

static void *worker_main(void *arg)
{
    struct worker *self = arg;
    struct sley_team *team = self->team;
    for (uint64_t run = 1;; run++) {
        sley_wait_counter(&team->runs, run, &team->started, team->patience);
        if (!team->fn)
            return NULL;
        team->fn(team->arg, 1 + (int)(self - team->workers));
        if (atomic_fetch_add(&team->shares, 1) + 1 == run * team->worker_count)
            sley_bell_ring(&team->finished);
    }
}

static uint64_t start_run(struct sley_team *team, sley_team_fn *fn, void *arg)
{
    team->fn = fn;
    team->arg = arg;
    uint64_t run = atomic_fetch_add(&team->runs, 1) + 1;
    sley_bell_ring(&team->started);
    return run;
}

sley_status sley_team_create(struct sley_team **out, int threads, enum sley_patience patience)
{
    struct sley_team *team =
        sley_alloc(sizeof *team + (threads - 1) * sizeof(struct worker), "a team of threads");
    if (!team)
        return SLEY_ENOMEM;
    team->patience = patience;
    for (; team->worker_count < threads - 1; team->worker_count++) {
        struct worker *worker = &team->workers[team->worker_count];
        worker->team = team;
        sley_status st = sley_thread_start(&worker->thread, "sley-worker", worker_main, worker);
        if (st != SLEY_OK) {
            sley_team_destroy(team);
            return st;
        }
    }
    *out = team;
    return SLEY_OK;
}

void sley_team_destroy(struct sley_team *team)
{
    start_run(team, NULL, NULL);
    for (int i = 0; i < team->worker_count; i++)
        pthread_join(team->workers[i].thread, NULL);
    free(team);
}

void sley_team_run(struct sley_team *team, sley_team_fn *fn, void *arg)
{
    if (team->worker_count == 0) {
        fn(arg, 0);
        return;
    }
    uint64_t run = start_run(team, fn, arg);
    fn(arg, 0);
    sley_wait_counter(&team->shares, run * team->worker_count, &team->finished, team->patience);
}
