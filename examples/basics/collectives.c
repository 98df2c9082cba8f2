/* An allgather, an average, a weighted sum, and an allreduce by a chosen algorithm.
 *
 *     $ cc collectives.c $(pkg-config --cflags --libs sley) -o collectives
 *     $ sley run -n 3 ./collectives */
#include "../check.h"

static void gather_and_average(sley_comm *comm, int rank, int n)
{
    float mine[2] = {1, (float)rank};
    float all[2 * SLEY_MAX_RANKS];
    check(sley_allgather(comm, all, mine, 2, SLEY_F32, NULL));
    check(sley_allreduce(comm, mine, mine, 2, SLEY_F32, SLEY_AVG, NULL));
    expect(all[2 * n - 1] == (float)(n - 1) && mine[0] == 1 && 2 * mine[1] == (float)(n - 1));
}

static void weigh(sley_comm *comm, int rank)
{
    float my_weight = rank == 0 ? 0.5F : 0;
    float grads[2] = {2, 4};
    sley_op weighted;
    check(sley_op_create_premul_sum(&weighted, comm, &my_weight, SLEY_F32));
    check(sley_allreduce(comm, grads, grads, 2, SLEY_F32, weighted, NULL));
    sley_op_destroy(comm, weighted);
    expect(grads[0] == 1 && grads[1] == 2);
}

static void sum_by_tree(sley_comm *comm, int n)
{
    float sum = 1;
    sley_choice choice = {.size = sizeof choice, .algorithm = SLEY_ALGORITHM_TREE};
    check(sley_comm_force(comm, &choice));
    check(sley_allreduce(comm, &sum, &sum, 1, SLEY_F32, SLEY_SUM, NULL));
    check(sley_comm_force(comm, NULL)); /* back to the planner */
    expect(sum == (float)n);
}

int main(void)
{
    sley_comm *comm;
    check(sley_comm_init_env(&comm, NULL));
    int rank = sley_comm_rank(comm);
    int n = sley_comm_size(comm);
    gather_and_average(comm, rank, n);
    weigh(comm, rank);
    sum_by_tree(comm, n);
    printf("rank %d: the results are right\n", rank);
    sley_comm_destroy(comm);
    return 0;
}
