#include "launch/launch.h"

#include "cli.h"

#include <stdlib.h>

struct work {
    sley_unique_id id;
    int ranks;
    sley_status (*body)(sley_comm *comm, void *context);
    void *context;
};

static int do_work(int rank, void *context)
{
    const struct work *work = context;
    sley_comm *comm = NULL;
    /* A rank that fails keeps its communicator until it exits, so that the launcher hears of it
     * before the peers do. */
    if (sley_comm_init(&comm, &work->id, rank, work->ranks, NULL) != SLEY_OK ||
        work->body(comm, work->context) != SLEY_OK)
        return EXIT_FAILURE;
    sley_comm_destroy(comm);
    return EXIT_SUCCESS;
}

void launch_join(struct launch *launch)
{
    if (cli_ranks_were_given())
        return;
    sley_comm *comm = NULL;
    if (sley_settings_check() != SLEY_OK || sley_comm_init_env(&comm, NULL) != SLEY_OK)
        exit(cli_exit_status(SLEY_ESYSTEM));
    if (sley_comm_size(comm) == 1) {
        sley_comm_destroy(comm);
        return;
    }
    launch->joined = comm;
    launch->ranks = sley_comm_size(comm);
    launch->first_rank = sley_comm_rank(comm);
}

bool launch_reports(const struct launch *launch)
{
    return !launch->joined || launch->first_rank == 0;
}

static int work_here(const struct launch *launch, const struct work *work)
{
    sley_status st = work->body(launch->joined, work->context);
    if (st != SLEY_OK)
        cli_say("rank %d: %s", launch->first_rank, sley_last_error());
    sley_comm_destroy(launch->joined);
    return st == SLEY_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}

int launch_communicator(const struct launch *launch,
                        sley_status (*body)(sley_comm *comm, void *context), void *context)
{
    struct work work = {.ranks = (int)launch->ranks, .body = body, .context = context};
    if (launch->joined)
        return work_here(launch, &work);
    const char *kernel = NULL;
    sley_status st = sley_settings_check();
    if (st == SLEY_OK)
        st = sley_kernel_name(&kernel);
    if (st == SLEY_OK)
        st = sley_unique_id_create(&work.id);
    return st == SLEY_OK ? launch_processes(launch, do_work, &work) : cli_exit_status(st);
}
