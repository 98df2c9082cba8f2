#include "sley_main.h"

sley_comm *world;

static void barrier(void)
{
    must(sley_barrier(world, 0, NULL));
}

int main(void)
{
    must(sley_comm_init_env(&world, &(sley_comm_options){sizeof(sley_comm_options), .threads = 1}));
    worker_serve(sley_comm_rank(world), barrier);
    sley_comm_destroy(world);
    return 0;
}
