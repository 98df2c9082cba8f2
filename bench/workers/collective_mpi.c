#include "collective_task.h"

#include <mpi.h>

static void run(struct task *task)
{
    const struct collective_task *self = (struct collective_task *)task;
    float *src = self->src;
    float *dst = self->dst;
    int count = (int)self->count;
    int rank = worker_rank();
    switch (self->kind) {
    case ALLREDUCE:
        MPI_Allreduce(src, dst, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
        break;
    case ALLREDUCE_IN_PLACE:
        MPI_Allreduce(MPI_IN_PLACE, dst, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
        break;
    case REDUCE:
        MPI_Reduce(src, dst, count, MPI_FLOAT, MPI_SUM, ROOT, MPI_COMM_WORLD);
        break;
    case BROADCAST:
        MPI_Bcast(dst, count, MPI_FLOAT, ROOT, MPI_COMM_WORLD);
        break;
    case ALLGATHER:
        MPI_Allgather(src, count, MPI_FLOAT, dst, count, MPI_FLOAT, MPI_COMM_WORLD);
        break;
    case REDUCE_SCATTER:
        MPI_Reduce_scatter_block(src, dst, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
        break;
    case ALLTOALL:
        MPI_Alltoall(src, count, MPI_FLOAT, dst, count, MPI_FLOAT, MPI_COMM_WORLD);
        break;
    case GATHER:
        MPI_Gather(src, count, MPI_FLOAT, dst, count, MPI_FLOAT, ROOT, MPI_COMM_WORLD);
        break;
    case SCATTER:
        MPI_Scatter(src, count, MPI_FLOAT, dst, count, MPI_FLOAT, ROOT, MPI_COMM_WORLD);
        break;
    default:
        MPI_Sendrecv(src, count, MPI_FLOAT, (rank + 1) % self->ranks, 0, dst, count, MPI_FLOAT,
                     (rank + self->ranks - 1) % self->ranks, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
}

struct task *task_prepare(char **words)
{
    struct collective_task *self = worker_alloc(sizeof *self);
    collective_read(self, &words);
    collective_allocate(self);
    self->task.run = run;
    return &self->task;
}
