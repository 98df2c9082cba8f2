/* A matmul whose weights live on another rank. They stream through two small tiles: while the
 * kernel works on one, the copy engine fills the other.
 *
 *     $ cc -O2 prefetch_matmul.c $(pkg-config --cflags --libs sley) -pthread -o prefetch_matmul
 *     $ ./prefetch_matmul                    # the ranks are threads
 *     $ sley run -n 4 ./prefetch_matmul      # or processes */
#include "ranks.h"

enum {
    M = 24,
    K = 256,
    N = 1000, /* not a multiple of TILE_COLS: the last tile is ragged */
    TILE_COLS = 128
};

/* y = x . (the weights in `owner`'s copy of the window). */
static void remote_matmul(sley_comm *comm, sley_window *window, float *y, const float *x, int owner)
{
    /* Remote memory is named by a view of our own copy. */
    sley_tensor weights =
        sley_matrix(sley_window_data(window, sley_comm_rank(comm)), SLEY_F32, K, N);
    sley_tensor ping = sley_matrix(new_floats(K * TILE_COLS), SLEY_F32, K, TILE_COLS);
    sley_tensor pong = sley_matrix(new_floats(K * TILE_COLS), SLEY_F32, K, TILE_COLS);

    sley_walk *walk;
    sley_tile tile;
    check(sley_walk_get(&walk, window, &ping, &pong, &weights, owner, SLEY_MOVER_AUTO));
    while (sley_walk_next(walk, &tile)) {
        /* The columns of y that this tile's columns of the weights make. */
        sley_tensor columns = sley_matrix(y + tile.origin[1], SLEY_F32, M, tile.view.shape[1]);
        columns.stride[0] = N;
        sley_gmm_desc desc = {
            .size = sizeof desc, .groups = 1, .weight = &tile.view, .collective = SLEY_GMM_LOCAL};
        sley_gmm_plan *plan;
        check(sley_gmm_plan_create(&plan, comm, &desc));
        multiply(plan, columns, sley_matrix(x, SLEY_F32, M, K));
        sley_gmm_plan_destroy(plan);
    }
    check(sley_walk_end(walk));
    free(ping.data);
    free(pong.data);
}

static void *rank_main(void *comm)
{
    int rank = sley_comm_rank(comm);
    int owner = (rank + 1) % sley_comm_size(comm);
    float *x = new_floats(M * K);
    float *y = new_floats(M * N);
    fill(x, M * K, rank);

    sley_window *window;
    check(sley_window_create(&window, comm, sizeof(float) * K * N, NULL));
    fill(sley_window_data(window, rank), K * N, rank);
    check(sley_barrier(comm, SLEY_TIMEOUT_DEFAULT, NULL)); /* every rank's weights are in place */

    remote_matmul(comm, window, y, x, owner);
    for (int i = 0; i < M * N; i++) {
        if (y[i] != product(rank, owner, K, N, i / N, i % N))
            fail("the result is wrong");
    }
    printf("rank %d: multiplied by the weights of rank %d, and the result is right\n", rank, owner);

    check(sley_window_destroy(window));
    free(x);
    free(y);
    return NULL;
}

int main(void)
{
    return run_ranks();
}
