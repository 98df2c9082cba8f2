#include "worker.h"

#include <mpi.h>

static void run(struct task *task)
{
    (void)task;
    MPI_Barrier(MPI_COMM_WORLD);
}

struct task *task_prepare(char **words)
{
    (void)words;
    struct task *task = worker_alloc(sizeof *task);
    task->run = run;
    return task;
}
