/* join_job VALUE: a rank under a launcher. Fails unless every rank of its job has the same VALUE.
 */
#include <sley/sley.h>

#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    const char *world = getenv("WORLD_SIZE");
    if (argc != 2 || !world)
        return EXIT_FAILURE;
    int64_t value = strtoll(argv[1], NULL, 10);
    int64_t sum = 0;
    sley_comm *comm = NULL;
    if (sley_comm_init_env(&comm, NULL) != SLEY_OK ||
        sley_allreduce(comm, &sum, &value, 1, SLEY_I64, SLEY_SUM, NULL) != SLEY_OK)
        fprintf(stderr, "%s\n", sley_last_error());
    sley_comm_destroy(comm);
    return sum == value * strtoll(world, NULL, 10) ? EXIT_SUCCESS : EXIT_FAILURE;
}
