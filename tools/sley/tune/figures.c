#include "tune/figures.h"

#include "bench/timing.h"
#include "cli.h"
#include "launch/launch.h"
#include "launch/topology.h"
#include "util.h"

#include <sched.h>
#include <string.h>

#define SECONDS 0.2
#define BARRIERS 64
#define CACHED_BYTES 65536
#define LEAST_MEMORY_BYTES (INT64_C(64) << 20)

enum probe {
    BARRIER,
    OWN_COPY,
    PEER_COPY,
    MEMORY_COPY,
    PROBES
};

struct survey {
    struct figures *figures;
    int64_t memory_bytes;
    sley_comm *comm;
    char *own;
    const char *peer; /* null if there is no pointer to it */
    char *memory;     /* of twice `memory_bytes` */
};

/* The lines that a copy will read are left dirty in their owner's cache. */
static sley_status prepare(void *context, int probe)
{
    const struct survey *survey = context;
    if (probe == OWN_COPY || probe == PEER_COPY) {
        memset(survey->own, probe, CACHED_BYTES);
        memset(survey->memory, probe, CACHED_BYTES);
    }
    return SLEY_OK;
}

static sley_status run(void *context, int probe)
{
    const struct survey *survey = context;
    sley_status st = SLEY_OK;
    for (int i = 0; probe == BARRIER && st == SLEY_OK && i < BARRIERS; i++)
        st = sley_barrier(survey->comm, SLEY_TIMEOUT_DEFAULT, NULL);
    if (probe == OWN_COPY)
        memcpy(survey->memory, survey->own, CACHED_BYTES);
    if (probe == PEER_COPY && survey->peer)
        memcpy(survey->memory, survey->peer, CACHED_BYTES);
    if (probe == MEMORY_COPY)
        memcpy(survey->memory + survey->memory_bytes, survey->memory, survey->memory_bytes);
    return st;
}

static sley_status time_probes(double *ns, struct survey *survey, int probes)
{
    struct timing timing = {.run = run,
                            .prepare = prepare,
                            .context = survey,
                            .forms = probes,
                            .seconds = SECONDS,
                            .min_rounds = 5};
    sley_status st = timing_measure(&timing, survey->comm);
    for (int probe = 0; probe < probes; probe++)
        ns[probe] = timing.median_ms[probe] * 1e6;
    return st;
}

static sley_status probe_two_cores(sley_comm *comm, void *context)
{
    struct survey survey = *(struct survey *)context;
    int rank = sley_comm_rank(comm);
    sley_window *window = NULL;
    sley_status st = sley_window_create(&window, comm, CACHED_BYTES, NULL);
    struct pool pool = {0};
    survey.comm = comm;
    survey.own = sley_window_data(window, rank);
    survey.peer = sley_window_data(window, !rank);
    survey.memory = st == SLEY_OK ? pool_alloc(&pool, 2, survey.memory_bytes) : NULL;
    if (!survey.memory)
        return st == SLEY_OK ? SLEY_ENOMEM : st;
    memset(survey.memory, 1, 2 * survey.memory_bytes);

    /* The copy from memory empties the caches, so the others are timed again without it. */
    double ns[PROBES];
    st = time_probes(ns, &survey, PROBES);
    if (st == SLEY_OK)
        st = time_probes(ns, &survey, MEMORY_COPY);
    if (st == SLEY_OK && rank == 0) {
        struct figures *figures = survey.figures;
        figures->latency_ns = ns[BARRIER] / BARRIERS;
        figures->copy_mb_s = 1e3 * CACHED_BYTES / ns[OWN_COPY];
        figures->peer_mb_s = survey.peer ? 1e3 * CACHED_BYTES / ns[PEER_COPY] : 0;
        figures->memory_mb_s = 2e3 * (double)survey.memory_bytes / ns[MEMORY_COPY];
    }
    pool_release(&pool);
    return st;
}

/* Two ranks on one CPU switch once for each barrier. */
static sley_status probe_one_core(sley_comm *comm, void *context)
{
    struct survey survey = *(struct survey *)context;
    survey.comm = comm;
    double ns = 0;
    sley_status st = time_probes(&ns, &survey, BARRIER + 1);
    if (sley_comm_rank(comm) == 0)
        survey.figures->switch_ns = ns / BARRIERS;
    return st;
}

static int launch_on_one_cpu(const struct launch *launch, struct survey *survey)
{
    cpu_set_t usable;
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    if (sched_getaffinity(0, sizeof usable, &usable) != 0 ||
        sched_setaffinity(0, sizeof one, &one) != 0)
        return 0;
    int status = launch_communicator(launch, probe_one_core, survey);
    sched_setaffinity(0, sizeof usable, &usable);
    return status;
}

int figures_measure(struct figures *figures)
{
    struct topology topology;
    if (topology_load(&topology) != SLEY_OK)
        return cli_exit_status(SLEY_ESYSTEM);
    struct survey survey = {.figures = figures,
                            .memory_bytes =
                                max64(topology_cache_bytes(&topology), LEAST_MEMORY_BYTES)};
    topology_free(&topology);
    const struct launch launch = {.ranks = 2, .grace_seconds = LAUNCH_GRACE_SECONDS};
    int status = launch_on_one_cpu(&launch, &survey);
    if (status == 0 && sley_usable_cpus() > 1)
        status = launch_communicator(&launch, probe_two_cores, &survey);
    return status;
}
