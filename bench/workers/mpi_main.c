/* MPI's default error handler ends the job, so no worker checks its return codes. */
#include "worker.h"

#include <mpi.h>

static void barrier(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
}

int main(int argc, char **argv)
{
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    worker_serve(rank, barrier);
    MPI_Finalize();
    return 0;
}
