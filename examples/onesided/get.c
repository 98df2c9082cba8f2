/* Each rank reads a tile of its neighbour's matrix: at once, and then in the background.
 *
 *     $ cc get.c $(pkg-config --cflags --libs sley) -pthread -o get
 *     $ sley run -n 2 ./get */
#include "ranks.h"

static void check_tile(const float *tile, int owner)
{
    for (int i = 0; i < 16 * 64; i++)
        expect(tile[i] == input(owner, i / 64 * 1024 + 64 + i % 64));
}

static void *rank_main(void *comm)
{
    int rank = sley_comm_rank(comm);
    int peer = (rank + 1) % sley_comm_size(comm);
    float tiles[2][16 * 64];

    sley_window *window;
    check(sley_window_create(&window, comm, sizeof(float) * 1024 * 1024, NULL));
    float *own = sley_window_data(window, rank);
    fill(own, 1024 * 1024, rank);
    check(sley_barrier(comm, SLEY_TIMEOUT_DEFAULT, NULL));

    /* Rows 0 to 15 and columns 64 to 127 of the peer's 1024 x 1024 matrix. */
    sley_tensor remote = sley_matrix(own + 64, SLEY_F32, 16, 64);
    remote.stride[0] = 1024;
    sley_tensor local = sley_matrix(tiles[0], SLEY_F32, 16, 64);
    check(sley_get(window, &local, &remote, peer, NULL));

    local.data = tiles[1];
    sley_request request;
    check(sley_get_async(window, &request, &local, &remote, peer, SLEY_MOVER_AUTO));
    check_tile(tiles[0], peer); /* work that overlaps the transfer */
    check(sley_request_wait(comm, request, SLEY_TIMEOUT_DEFAULT));
    check_tile(tiles[1], peer);

    printf("rank %d: read a tile of rank %d\n", rank, peer);
    check(sley_window_destroy(window));
    return NULL;
}

int main(void)
{
    return run_ranks();
}
