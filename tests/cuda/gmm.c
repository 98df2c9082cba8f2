/* The grouped matmul on a GPU. The inputs are multiples of 1/8 whose fp32 sums are exact, so y must
 * have the bits of an fp64 reference, and of the host's operator, however cuBLASLt adds. */
#include "cuda/harness.h"
#include "support/values.h"

#include <stdlib.h>
#include <string.h>

#define MAX_GROUPS 40
#define PERIOD 61 /* of the rows and the columns, so that the reference is quick */

struct shape {
    int groups;
    int64_t m, n; /* group g has g % 5 times m rows, or m if it is alone */
    int64_t k;    /* rank r has r more, but in a job of three the last has none */
    sley_dtype dtype, y_dtype;
    bool local, captured;
};

static double value_at(int which, int rank, int group, int64_t line, int64_t depth)
{
    uint64_t state = (((which * 16 + rank) * 64 + group) * 64 + line % PERIOD) * 4096 + depth;
    return (double)random_between(&state, -24, 24) / 8;
}

enum {
    X,
    WEIGHT,
    BIAS
};

static int64_t rows_of(const struct shape *shape, int group)
{
    return shape->groups == 1 ? shape->m : group % 5 * shape->m;
}

static int64_t depth_of(const struct shape *shape, int rank, int ranks)
{
    return ranks == 3 && rank == 2 ? 0 : shape->k + rank;
}

static bool has_bias(int rank, int group)
{
    return (rank + group) % 3 != 1;
}

/* One rank's layer, in an image that is the same on the host and on the GPU. */
struct layer {
    char *image;
    size_t bytes;
    sley_tensor x, y, weight[MAX_GROUPS], bias[MAX_GROUPS];
    int32_t rows[MAX_GROUPS];
};

static sley_tensor add_matrix(struct layer *layer, sley_dtype dtype, int64_t rows, int64_t cols,
                              int64_t gap, bool by_columns)
{
    sley_tensor view = sley_matrix(layer->image + layer->bytes, dtype, rows, cols);
    view.stride[0] = by_columns ? 1 : cols + gap;
    view.stride[1] = by_columns ? rows + gap : 1;
    layer->bytes += ((rows + gap) * (cols + gap) * sley_dtype_size(dtype) + 15) / 16 * 16;
    return view;
}

static void set(const sley_tensor *view, int64_t row, int64_t col, double value)
{
    store_real(view->data, view->dtype, row * view->stride[0] + col * view->stride[1], value);
}

/* Layouts differ from rank to rank. */
static void build(struct layer *layer, const struct rank *self, const struct shape *shape)
{
    int rank = self->rank;
    int64_t k = depth_of(shape, rank, self->size);
    int64_t total = 0;
    for (int g = 0; g < shape->groups; g++)
        total += layer->rows[g] = (int32_t)rows_of(shape, g);
    layer->x = add_matrix(layer, shape->dtype, total, k, rank, rank == 1);
    layer->y = add_matrix(layer, shape->y_dtype, total, shape->n, rank, rank == 2);
    for (int64_t g = 0, first = 0; g < shape->groups; first += layer->rows[g++]) {
        layer->weight[g] = add_matrix(layer, shape->dtype, k, shape->n, g % 2, (rank + g) % 2);
        for (int64_t d = 0; d < k; d++) {
            for (int64_t i = 0; i < layer->rows[g]; i++)
                set(&layer->x, first + i, d, value_at(X, rank, (int)g, i, d));
            for (int64_t j = 0; j < shape->n; j++)
                set(&layer->weight[g], d, j, value_at(WEIGHT, rank, (int)g, j, d));
        }
        if (!has_bias(rank, (int)g))
            continue;
        sley_tensor bias =
            add_matrix(layer, g % 2 ? SLEY_F32 : shape->dtype, 1, shape->n, 0, false);
        layer->bias[g] = sley_vector(bias.data, bias.dtype, shape->n);
        for (int64_t j = 0; j < shape->n; j++)
            set(&bias, 0, j, value_at(BIAS, rank, (int)g, j, 0));
    }
}

static double reference(const struct rank *self, const struct shape *shape, int g, int64_t i,
                        int64_t j)
{
    double sum = 0;
    for (int r = 0; r < self->size; r++) {
        if (shape->local && r != self->rank)
            continue;
        for (int64_t d = 0; d < depth_of(shape, r, self->size); d++)
            sum += value_at(X, r, g, i, d) * value_at(WEIGHT, r, g, j, d);
        sum += has_bias(r, g) ? value_at(BIAS, r, g, j, 0) : 0;
    }
    char rounded[sizeof(float)];
    store_real(rounded, shape->y_dtype, 0, sum);
    return load_real(rounded, shape->y_dtype, 0);
}

static void check_reference(const struct layer *layer, const struct rank *self,
                            const struct shape *shape)
{
    const sley_tensor *y = &layer->y;
    for (int64_t g = 0, first = 0; g < shape->groups; first += layer->rows[g++]) {
        for (int64_t i = 0; i < layer->rows[g]; i += 7) {
            for (int64_t j = i % 13; j < shape->n; j += 13)
                CHECK(load_real(y->data, y->dtype, (first + i) * y->stride[0] + j * y->stride[1]) ==
                      reference(self, shape, (int)g, i, j));
        }
    }
}

static void move_to_gpu(sley_tensor *view, const struct rank *self, const char *image)
{
    if (view->dtype == SLEY_DTYPE_NONE)
        return;
    view->data = self->pool + ((char *)view->data - image);
    view->memory = SLEY_MEMORY_CUDA;
    view->device = self->device;
}

static sley_gmm_desc desc_of(const struct layer *layer, const struct shape *shape)
{
    return (sley_gmm_desc){sizeof(sley_gmm_desc), shape->groups, layer->weight, .bias = layer->bias,
                           .collective = shape->local ? SLEY_GMM_LOCAL : SLEY_GMM_ALLREDUCE};
}

/* The plan is destroyed before its run has ended. */
static void run_layer(const struct layer *layer, const struct rank *self, const struct shape *shape,
                      sley_stream *stream)
{
    sley_gmm_plan *plan = NULL;
    sley_gmm_desc desc = desc_of(layer, shape);
    sley_tensor rows = sley_vector(layer->rows, SLEY_I32, shape->groups);
    sley_gmm_args args = {sizeof args, &layer->y, 1, &layer->x, 1, .rows = &rows};
    CHECK_OK(sley_gmm_plan_create(&plan, self->comm, &desc));
    /* Planning allocates, and a local run may load a kernel. Either may wait for a peer's. */
    CHECK_OK(sley_barrier(self->comm, SLEY_TIMEOUT_DEFAULT, NULL));
    if (stream && shape->captured)
        capture_begin(self);
    CHECK_OK(sley_group_start());
    CHECK_OK(sley_gmm_run(plan, &args, stream));
    sley_gmm_plan_destroy(plan);
    CHECK_OK(sley_group_end());
    if (stream && shape->captured) {
        cudaGraphExec_t graph = capture_end(self);
        CHECK_CUDA(cudaGraphLaunch(graph, self->cuda));
        CHECK_CUDA(cudaGraphLaunch(graph, self->cuda));
    }
    CHECK_OK(sley_stream_wait(stream, SLEY_TIMEOUT_NEVER));
}

static void check_shape(struct rank *self, const struct shape *shape)
{
    struct layer *host = calloc(2, sizeof *host);
    char *images = calloc(2, self->job->pool_bytes);
    CHECK(host && images);
    host->image = images;
    build(host, self, shape);
    CHECK(host->bytes <= self->job->pool_bytes);
    upload(self, self->pool, host->image, host->bytes);
    struct layer *device = memcpy(host + 1, host, sizeof *host);
    move_to_gpu(&device->x, self, images);
    move_to_gpu(&device->y, self, images);
    for (int g = 0; g < shape->groups; g++) {
        move_to_gpu(&device->weight[g], self, images);
        move_to_gpu(&device->bias[g], self, images);
    }
    run_layer(device, self, shape, self->stream);
    run_layer(host, self, shape, NULL);
    check_reference(host, self, shape);
    download(self, images + host->bytes, self->pool, host->bytes);
    CHECK(memcmp(images, images + host->bytes, host->bytes) == 0);
    free(images);
    free(host);
}

static void small_shapes(struct rank *self)
{
    static const struct shape shapes[] = {
        {1, 1, 70, 24, SLEY_BF16, SLEY_BF16, false, false},
        {MAX_GROUPS, 1, 9, 3, SLEY_F16, SLEY_F16, false, true}, /* more tiles than a batch has */
        {4, 11, 131, 8, SLEY_BF16, SLEY_F32, false, false},
        {3, 2, 64, 5, SLEY_F32, SLEY_F32, true, false},
        {2, 0, 8, 8, SLEY_BF16, SLEY_BF16, false, false},
    };
    for (size_t i = 0; i < COUNT(shapes); i++)
        check_shape(self, &shapes[i]);
}

/* More batches than the ring has slots, cut by rows and by columns. */
static void large_shape(struct rank *self)
{
    CHECK_OK(sley_comm_force(
        self->comm, &(sley_choice){sizeof(sley_choice), .algorithm = SLEY_ALGORITHM_TWO_SHOT_PUT}));
    check_shape(self, &(struct shape){1, 250, 1091, 2, SLEY_BF16, SLEY_BF16, false, false});
    if (!ON_STANDIN)
        check_shape(self, &(struct shape){5, 200, 1024, 128, SLEY_BF16, SLEY_BF16, false, true});
}

/* Loading a rank's product waits for its barrier, which the same thread has yet to launch for the
 * other rank. */
static void one_thread_drives_two_gpus(int unused, void *job)
{
    enum {
        RANKS = 2,
        SIDE = 8
    };
    sley_comm *comms[RANKS];
    struct rank ranks[RANKS];
    sley_gmm_plan *plans[RANKS];
    sley_tensor x[RANKS];
    sley_tensor y[RANKS];
    const int32_t one = 0x3f800000;
    const int32_t sixteen = 0x41800000;
    (void)unused;
    CHECK_OK(sley_comm_init_all(comms, RANKS, NULL));
    CHECK_OK(sley_group_start());
    for (int r = 0; r < RANKS; r++) {
        rank_open(&ranks[r], job, comms[r]);
        x[r] = sley_matrix(filled(&ranks[r], SIDE * SIDE, one), SLEY_F32, SIDE, SIDE);
        y[r] = sley_matrix(filled(&ranks[r], SIDE * SIDE, 0), SLEY_F32, SIDE, SIDE);
        move_to_gpu(&x[r], &ranks[r], ranks[r].pool);
        move_to_gpu(&y[r], &ranks[r], ranks[r].pool);
        CHECK_OK(rank_attach(&ranks[r]));
    }
    CHECK_OK(sley_group_end());
    for (int r = 0; r < RANKS; r++) {
        sley_gmm_desc desc = {sizeof desc, 1, &x[r], .collective = SLEY_GMM_ALLREDUCE};
        CHECK_OK(sley_gmm_plan_create(&plans[r], comms[r], &desc));
    }
    CHECK_OK(sley_group_start());
    for (int r = 0; r < RANKS; r++) {
        sley_gmm_args args = {sizeof args, &y[r], 1, &x[r], .x_count = 1};
        CHECK_OK(sley_barrier(comms[r], 20000000, ranks[r].stream));
        CHECK_OK(sley_gmm_run(plans[r], &args, ranks[r].stream));
    }
    CHECK_OK(sley_group_end());
    for (int r = 0; r < RANKS; r++) {
        CHECK_CUDA(cudaSetDevice(ranks[r].device));
        CHECK(all_are(&ranks[r], y[r].data, SIDE * SIDE, sixteen));
    }
    for (int r = 0; r < RANKS; r++) {
        sley_gmm_plan_destroy(plans[r]);
        sley_comm_destroy(comms[r]);
    }
}

static void refusals(struct rank *self)
{
    const struct shape shape = {1, 4, 4, 4, SLEY_F32, SLEY_F32, false, false};
    struct layer layer = {.image = self->pool};
    layer.weight[0] = add_matrix(&layer, SLEY_F32, 4, 4, 0, false);
    layer.x = add_matrix(&layer, SLEY_F32, 4, 4, 4, false);
    layer.y = add_matrix(&layer, SLEY_F32, 4, 4, 0, false);
    move_to_gpu(layer.weight, self, self->pool);
    move_to_gpu(&layer.y, self, self->pool);
    sley_gmm_plan *plan = NULL;
    sley_gmm_desc desc = desc_of(&layer, &shape);
    desc.collective = SLEY_GMM_REDUCE_SCATTER;
    CHECK_FAILS(sley_gmm_plan_create(&plan, self->comm, &desc), SLEY_EUNSUPPORTED,
                "reduce-scatter");
    desc.collective = SLEY_GMM_ALLREDUCE;
    CHECK_OK(sley_gmm_plan_create(&plan, self->comm, &desc));
    sley_gmm_args args = {sizeof args, &layer.y, 1, &layer.x, .x_count = 1};
    CHECK_FAILS(sley_gmm_run(plan, &args, NULL), SLEY_EINVAL, "needs a CUDA stream");
    CHECK_FAILS(sley_gmm_run(plan, &args, self->stream), SLEY_EINVAL, "x[0] is in host memory");
    move_to_gpu(&layer.x, self, self->pool);
    layer.x.stride[1] = 2;
    CHECK_FAILS(sley_gmm_run(plan, &args, self->stream), SLEY_EUNSUPPORTED, "dense rows");
    layer.x.shape[1] = 3;
    CHECK_FAILS(sley_gmm_run(plan, &args, self->stream), SLEY_EINVAL, "last dimension of x[0]");
    args.rows = &layer.y;
    CHECK_FAILS(sley_gmm_run(plan, &args, self->stream), SLEY_EUNSUPPORTED, "rows is in CUDA");
    sley_gmm_plan_destroy(plan);
}

void test_gmm(void)
{
    const size_t pool = ON_STANDIN ? 1 << 20 : 16 << 20;
    run_job((struct job){"000", .pool_bytes = pool}, small_shapes);
    run_job((struct job){"01", .processes = true, .pool_bytes = pool}, small_shapes);
    run_job((struct job){"00", .no_kernels = true, .pool_bytes = pool}, small_shapes);
    run_job((struct job){"00", .pool_bytes = pool}, large_shape);
    fork_ranks(1, one_thread_drives_two_gpus, &(struct job){"01", .seed = 0});
    run_job((struct job){"0", .seed = 0}, refusals);
}
