/* A matmul fused with its allreduce, written on the one-sided layer alone. Each rank has a share of
 * K, and all end with y = the sum over ranks of x . weights.
 *
 *   1. The rank multiplies a tile of rows, and pushes its number onto a ready queue.
 *   2. A second thread adds each finished tile into its owner's sums: a reduce-scatter.
 *   3. One signal to each peer says that all this rank's adds have been made.
 *   4. Each owner puts its sums into every rank's y, and signals again: an allgather.
 *
 *     $ cc -O2 matmul_allreduce.c $(pkg-config --cflags --libs sley) -pthread -o matmul_allreduce
 *     $ ./matmul_allreduce                   # the ranks are threads
 *     $ sley run -n 4 ./matmul_allreduce     # or processes */
#include "ranks.h"

#include <string.h>

enum {
    TILE_ROWS = 48,
    TILES = 8,
    M = TILES * TILE_ROWS,
    K = 192, /* on each rank */
    N = 256,
    STEPS = 3
};

/* The window. Tile t belongs to rank t % size. Signals count steps, so they are never reset. */
struct shared {
    int64_t added[SLEY_MAX_RANKS];    /* by sender */
    int64_t gathered[SLEY_MAX_RANKS]; /* likewise */
    float sums[M * N];
    float y[M * N];
};

struct layer {
    int rank, size;
    int senders[SLEY_MAX_RANKS]; /* 0, 1, 2...: whom to blame for a signal that does not come */
    sley_window *window;
    struct shared *own;
    sley_gmm_plan *plan;
    sley_ready_queue *ready;
    float *x, *partials;
    int64_t step;
};

static sley_tensor tile_of(const float *matrix, int64_t tile, int64_t cols)
{
    return sley_matrix(matrix + tile * TILE_ROWS * cols, SLEY_F32, TILE_ROWS, cols);
}

/* Tell every rank that we have reached this point, and wait until all have told us. Each signal
 * lands after our earlier puts to that rank. */
static void exchange_signals(const struct layer *layer, int64_t *signals)
{
    for (int peer = 0; peer < layer->size; peer++)
        check(sley_signal(layer->window, &signals[layer->rank], SLEY_SIGNAL_SET, layer->step, peer,
                          NULL));
    sley_tensor all = sley_vector(signals, SLEY_I64, layer->size);
    check(sley_signal_wait_all(layer->window, &all, SLEY_GE, layer->step, layer->senders,
                               SLEY_TIMEOUT_DEFAULT, NULL));
}

static void *scatter(void *arg)
{
    const struct layer *layer = arg;
    for (int i = 0; i < TILES; i++) {
        int64_t tile;
        check(sley_ready_wait(layer->ready, &tile, SLEY_TIMEOUT_DEFAULT));
        sley_tensor sums = tile_of(layer->own->sums, tile, N);
        sley_tensor partial = tile_of(layer->partials, tile, N);
        check(sley_put_add(layer->window, &sums, &partial, (int)(tile % layer->size), NULL));
    }
    return NULL;
}

static void gather(const struct layer *layer)
{
    for (int64_t tile = layer->rank; tile < TILES; tile += layer->size) {
        sley_tensor y = tile_of(layer->own->y, tile, N);
        sley_tensor sums = tile_of(layer->own->sums, tile, N);
        for (int peer = 0; peer < layer->size; peer++)
            check(sley_put(layer->window, &y, &sums, peer, NULL));
        /* No peer adds again before it has our next signal. */
        memset(sums.data, 0, sizeof(float) * TILE_ROWS * N);
    }
}

static void matmul_allreduce(struct layer *layer)
{
    layer->step++;
    pthread_t sender;
    if (pthread_create(&sender, NULL, scatter, layer) != 0)
        fail("cannot start a thread");
    for (int i = 1; i <= TILES; i++) {
        int64_t tile = (layer->rank + i) % TILES; /* ranks start apart, to add to different tiles */
        multiply(layer->plan, tile_of(layer->partials, tile, N), tile_of(layer->x, tile, K));
        check(sley_ready_push(layer->ready, tile));
    }
    pthread_join(sender, NULL);
    exchange_signals(layer, layer->own->added);
    gather(layer);
    exchange_signals(layer, layer->own->gathered);
}

static void check_result(const struct layer *layer)
{
    for (int i = (int)layer->step; i < M * N; i += 7) {
        float sum = 0;
        for (int r = 0; r < layer->size; r++)
            sum += product(r + (int)layer->step, r, K, N, i / N, i % N);
        if (layer->own->y[i] != sum)
            fail("the result is wrong");
    }
}

static sley_weights *pack_weights(int rank)
{
    float *floats = new_floats(K * N);
    fill(floats, K * N, rank);
    sley_tensor weight = sley_matrix(floats, SLEY_F32, K, N);
    sley_weights *packed;
    check(sley_weights_pack(&packed, &weight, 1, NULL));
    free(floats);
    return packed;
}

static void *rank_main(void *comm)
{
    struct layer layer = {.rank = sley_comm_rank(comm),
                          .size = sley_comm_size(comm),
                          .x = new_floats(M * K),
                          .partials = new_floats(M * N)};
    for (int r = 0; r < layer.size; r++)
        layer.senders[r] = r;
    sley_weights *packed = pack_weights(layer.rank);
    sley_gmm_desc desc = {
        .size = sizeof desc, .groups = 1, .packed = packed, .collective = SLEY_GMM_LOCAL};
    check(sley_gmm_plan_create(&layer.plan, comm, &desc));
    check(sley_ready_create(&layer.ready, comm, TILES));
    check(sley_window_create(&layer.window, comm, sizeof(struct shared), NULL));
    layer.own = sley_window_data(layer.window, layer.rank);

    for (int step = 1; step <= STEPS; step++) {
        fill(layer.x, M * K, layer.rank + step);
        matmul_allreduce(&layer);
        check_result(&layer);
    }
    printf("rank %d: %d steps over %d ranks, and the results are right\n", layer.rank, STEPS,
           layer.size);

    check(sley_window_destroy(layer.window));
    sley_ready_destroy(layer.ready);
    sley_gmm_plan_destroy(layer.plan);
    sley_weights_destroy(packed);
    free(layer.x);
    free(layer.partials);
    return NULL;
}

int main(void)
{
    return run_ranks();
}
