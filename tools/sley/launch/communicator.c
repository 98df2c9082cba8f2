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

int launch_communicator(const struct launch *launch,
                        sley_status (*body)(sley_comm *comm, void *context), void *context)
{
    struct work work = {.ranks = (int)launch->ranks, .body = body, .context = context};
    const char *kernel = NULL;
    sley_status st = sley_settings_check();
    if (st == SLEY_OK)
        st = sley_kernel_name(&kernel);
    if (st == SLEY_OK)
        st = sley_unique_id_create(&work.id);
    return st == SLEY_OK ? launch_processes(launch, do_work, &work) : cli_exit_status(st);
}
