/* The ranks of a job form pairs, and each pair sums on its own.
 *
 *     $ cc split.c $(pkg-config --cflags --libs sley) -o split
 *     $ sley run -n 4 ./split */
#include "../check.h"

int main(void)
{
    sley_comm *world, *pair;
    check(sley_comm_init_env(&world, NULL));
    int rank = sley_comm_rank(world);
    check(sley_comm_split(&pair, world, rank / 2, rank, NULL));

    int32_t sum = rank;
    check(sley_allreduce(pair, &sum, &sum, 1, SLEY_I32, SLEY_SUM, NULL));
    expect(sum == rank + (sley_comm_size(pair) == 2 ? rank ^ 1 : 0));
    printf("rank %d: its pair's ranks add up to %d\n", rank, (int)sum);

    sley_comm_destroy(pair);
    sley_comm_destroy(world);
    return 0;
}
