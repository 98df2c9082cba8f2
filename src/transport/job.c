#include "transport/job.h"

#include "base/error.h"
#include "base/settings.h"
#include "base/util.h"
#include "transport/origin.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#define ID_VERSION 1

/* The rest of the id is zero. */
struct id_layout {
    char magic[4];
    uint32_t version;
    uint64_t name, token[2];
    uint64_t host_key;
    uint16_t port;
    struct sley_ip ips[SLEY_ROOT_IPS];
};

_Static_assert(sizeof(struct id_layout) <= sizeof(sley_unique_id), "the id holds its layout");

sley_status sley_job_create(struct sley_job *job)
{
    *job = (struct sley_job){0};
    const size_t bytes = offsetof(struct sley_job, root);
    while (getrandom(job, bytes, 0) != (ssize_t)bytes) {
        if (errno != EINTR)
            return sley_fail_errno(errno, "cannot get random bytes to name a communicator");
    }
    job->name |= 1;
    return SLEY_OK;
}

struct sley_job sley_job_derive(const struct sley_job *parent, uint64_t first, uint64_t second)
{
    uint64_t name = sley_mix(sley_mix(parent->token[0], first), second) + parent->token[1];
    return (struct sley_job){name, {parent->token[0], parent->token[1]}, parent->root};
}

sley_status sley_unique_id_create(sley_unique_id *id)
{
    if (!id)
        return sley_fail_null("id");
    struct sley_job job;
    sley_status st = sley_job_create(&job);
    const char *root = sley_setting_peek(SLEY_SETTING_ROOT);
    if (st == SLEY_OK && *root)
        st = sley_root_parse(&job.root, root, "SLEY_ROOT");
    if (st != SLEY_OK)
        return st;
    struct id_layout layout = {.magic = {'S', 'L', 'E', 'Y'},
                               .version = ID_VERSION,
                               .name = job.name,
                               .token = {job.token[0], job.token[1]},
                               .host_key = sley_host_key(),
                               .port = (uint16_t)job.root.port};
    sley_ip_own(layout.ips, SLEY_ROOT_IPS);
    memset(id, 0, sizeof *id);
    memcpy(id, &layout, offsetof(struct id_layout, ips) + sizeof layout.ips);
    return SLEY_OK;
}

sley_status sley_job_from_id(struct sley_job *job, const sley_unique_id *id)
{
    if (!id)
        return sley_fail_null("id");
    struct id_layout layout;
    memcpy(&layout, id, sizeof layout);
    if (memcmp(layout.magic, "SLEY", sizeof layout.magic) != 0)
        return sley_fail(SLEY_EINVAL, "the id did not come from sley_unique_id_create()");
    if (layout.version != ID_VERSION)
        return sley_fail(SLEY_EMISMATCH, "the id has format %u, and Sley %s reads format %d",
                         layout.version, sley_version(), ID_VERSION);
    *job = (struct sley_job){
        .name = layout.name,
        .token = {layout.token[0], layout.token[1]},
        .root = {.spread = SLEY_MAYBE_HOSTS, .host_key = layout.host_key, .port = layout.port}};
    memcpy(job->root.ips, layout.ips, sizeof layout.ips);
    return SLEY_OK;
}

/* The variables that each launcher sets. An inner launcher comes before one that it may run in. */
static const struct launcher {
    const char *rank, *size;
    const char *local_size[2]; /* the first that is set */
    const char *job[4];        /* together, these tell one job from another */
    sley_origin_fn *origin;
} launchers[] = {
    {"RANK",
     "WORLD_SIZE",
     {"LOCAL_WORLD_SIZE"},
     {"MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT"},
     NULL},
    {"OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_SIZE",
     {"OMPI_COMM_WORLD_LOCAL_SIZE"},
     {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "PMIX_SERVER_TMPDIR"},
     sley_origin_of_open_mpi},
    /* MPICH's and Intel's mpirun, and srun --mpi=pmi2. */
    {"PMI_RANK",
     "PMI_SIZE",
     {"MPI_LOCALNRANKS", "SLURM_STEP_TASKS_PER_NODE"},
     {"PMI_JOBID", "I_MPI_HYDRA_UUID"},
     sley_origin_of_pmi},
    /* Not SLURM_NTASKS, which a batch script's one process has too. */
    {"SLURM_PROCID",
     "SLURM_STEP_NUM_TASKS",
     {"SLURM_STEP_TASKS_PER_NODE"},
     {"SLURM_JOB_ID", "SLURM_STEP_ID"},
     sley_origin_of_srun},
};

static const char *variable(const char *name)
{
    const char *value = name ? getenv(name) : NULL;
    return value && *value ? value : NULL;
}

static sley_status read_number(const char *name, const char *partner, int low, int high, int *out)
{
    const char *text = variable(name);
    int64_t value = 0;
    if (!text)
        return sley_fail(SLEY_EINVAL, "%s is set, but %s is not", partner, name);
    if (!sley_parse_integer(text, low, high, &value))
        return sley_fail(SLEY_EINVAL, "%s=\"%.64s\" is not a whole number from %d to %d", name,
                         text, low, high);
    *out = (int)value;
    return SLEY_OK;
}

static void absorb(struct sley_job *job, const char *text)
{
    do {
        job->name = sley_mix(job->name, (unsigned char)*text);
        job->token[0] = sley_mix(job->token[0] + job->token[1], (unsigned char)*text);
        job->token[1] = sley_mix(job->token[1], job->token[0]);
    } while (*text++);
}

/* Hosts may know the root by different names, so between hosts its name does not count. Nor does
 * what only the processes of one host share. */
static struct sley_job identify(const struct launcher *launcher, bool spans)
{
    struct sley_job job = {.token = {1, 2}};
    const char *given = sley_setting_text(SLEY_SETTING_JOB_ID);
    bool known = *given;
    absorb(&job, given);
    for (size_t i = 0; !*given && i < SLEY_COUNT(launcher->job); i++) {
        const char *name = launcher->job[i];
        bool local = name && (!strcmp(name, "MASTER_ADDR") || !strcmp(name, "PMIX_SERVER_TMPDIR"));
        const char *value = spans && local ? NULL : variable(name);
        known = known || value;
        absorb(&job, value ? value : "");
    }
    char hydra[300] = "";
    if (!known && spans) {
        sley_origin_hydra(hydra, sizeof hydra);
        absorb(&job, hydra);
    }
    if (!known && !spans)
        job.name = sley_mix(job.name, (uint64_t)sley_origin_pid());
    return job;
}

/* The first launcher that gives both rank and size; else one that gives just a size; else null. */
static const struct launcher *find_launcher(void)
{
    const struct launcher *partial = NULL;
    for (size_t i = 0; i < SLEY_COUNT(launchers); i++) {
        if (variable(launchers[i].size) && variable(launchers[i].rank))
            return &launchers[i];
        if (variable(launchers[i].size) && !partial)
            partial = &launchers[i];
    }
    return partial;
}

static enum sley_spread spread_of(const struct launcher *launcher, int size)
{
    const char *local = variable(launcher->local_size[!variable(launcher->local_size[0])]);
    if (!local)
        return SLEY_MAYBE_HOSTS;
    return strtol(local, NULL, 10) < size ? SLEY_MANY_HOSTS : SLEY_ONE_HOST;
}

enum sley_spread sley_job_spread(int size)
{
    const struct launcher *launcher = find_launcher();
    int64_t world = 0;
    if (!launcher || !sley_parse_integer(variable(launcher->size), size, INT32_MAX, &world))
        return SLEY_MAYBE_HOSTS;
    return spread_of(launcher, (int)world);
}

/* mpirun may run on a host with no ranks. Only rank 0 can tell.
 */
static sley_status guess_root(struct sley_root *root, const struct launcher *launcher, int rank)
{
    launcher->origin(root);
    if (rank != 0 || !*root->name || sley_origin_is_here(root))
        return SLEY_OK;
    char own[sizeof root->name] = "";
    gethostname(own, sizeof own - 1);
    return sley_fail(SLEY_EINVAL,
                     "the job was launched from %s, and the other ranks look for rank 0 there, but "
                     "it is on %s: give every rank SLEY_ROOT=%s",
                     root->name, own, own);
}

static sley_status find_root(struct sley_root *root, const struct launcher *launcher, int rank,
                             int size)
{
    *root = (struct sley_root){.spread = spread_of(launcher, size)};
    const char *given = sley_setting_text(SLEY_SETTING_ROOT);
    const char *master = variable("MASTER_ADDR");
    sley_status st = SLEY_OK;
    if (*given)
        st = sley_root_parse(root, given, "SLEY_ROOT");
    else if (master && root->spread != SLEY_ONE_HOST)
        st = sley_root_parse(root, master, "MASTER_ADDR");
    else if (launcher->origin && root->spread == SLEY_MANY_HOSTS)
        st = guess_root(root, launcher, rank);
    if (root->spread == SLEY_MAYBE_HOSTS && (!*root->name || sley_root_is_local(root)))
        root->spread = SLEY_ONE_HOST;
    if (st == SLEY_OK && root->spread == SLEY_MANY_HOSTS && !*root->name)
        return sley_fail(SLEY_EINVAL,
                         "the job spans hosts, and its launcher does not say where rank 0 "
                         "is: give every rank SLEY_ROOT, with that host's name or address");
    return st;
}

sley_status sley_job_from_env(struct sley_job *job, int *rank, int *size)
{
    const struct launcher *launcher = find_launcher();
    if (!launcher) {
        if (variable("RANK"))
            return sley_fail(SLEY_EINVAL, "RANK is set, but WORLD_SIZE is not");
        *job = (struct sley_job){0};
        *rank = 0;
        *size = 1;
        return SLEY_OK;
    }
    sley_status st = read_number(launcher->size, launcher->rank, 1, SLEY_MAX_RANKS, size);
    if (st == SLEY_OK)
        st = read_number(launcher->rank, launcher->size, 0, *size - 1, rank);
    if (st != SLEY_OK)
        return st;
    struct sley_root root;
    st = find_root(&root, launcher, *rank, *size);
    *job = identify(launcher, root.spread != SLEY_ONE_HOST);
    job->root = root;
    return st;
}
