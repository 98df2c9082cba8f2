#include "device/multiplier.h"

#include "base/memory.h"
#include "collective/request.h"
#include "device/errands.h"
#include "fused/schedule.h"

#include <stdlib.h>

static sley_status equip(struct sley_multiplier *multiplier, const struct sley_attachment *self)
{
    const struct sley_gpu *gpu = self->gpu;
    multiplier->slot_floats = self->staging_bytes / 2 / (int64_t)sizeof(float) / 1024 * 1024;
    int64_t slots_bytes = SLEY_MULTIPLIER_SLOTS * multiplier->slot_floats * (int64_t)sizeof(float);
    int64_t scratch_bytes = sley_min(self->staging_bytes, 32 << 20); /* all that cuBLASLt can use */
    multiplier->run =
        sley_alloc(sizeof *multiplier->run +
                       SLEY_MAX_GROUPS * (sizeof(struct sley_plan_group) + 2 * sizeof(sley_tensor)),
                   "a matmul's arguments");
    sley_status st = multiplier->run ? sley_slab_take(&multiplier->slab, gpu, self->device,
                                                      slots_bytes + scratch_bytes, false)
                                     : SLEY_ENOMEM;
    for (int slot = 0; st == SLEY_OK && slot < SLEY_MULTIPLIER_SLOTS; slot++) {
        st = gpu->event_create(&multiplier->computed[slot]);
        if (st == SLEY_OK)
            st = gpu->event_create(&multiplier->reduced[slot]);
    }
    if (st != SLEY_OK)
        return st;
    multiplier->scratch =
        (struct sley_device_span){multiplier->slab->memory + slots_bytes, scratch_bytes};
    return multiplier->slab->matmul ? SLEY_OK : gpu->matmul_create(&multiplier->slab->matmul);
}

sley_status sley_multiplier_get(struct sley_attachment *self)
{
    sley_status st = self->multiplier ? SLEY_OK : self->gpu->enter(self->device);
    if (st != SLEY_OK || self->multiplier)
        return st;
    self->multiplier = sley_alloc(sizeof *self->multiplier, "a matmul on a GPU");
    st = self->multiplier ? equip(self->multiplier, self) : SLEY_ENOMEM;
    if (st != SLEY_OK)
        sley_multiplier_close(self);
    self->gpu->leave();
    return st;
}

void sley_multiplier_close(struct sley_attachment *self)
{
    struct sley_multiplier *multiplier = self->multiplier;
    if (!multiplier)
        return;
    for (int slot = 0; slot < SLEY_MULTIPLIER_SLOTS; slot++) {
        if (multiplier->computed[slot])
            self->gpu->event_destroy(multiplier->computed[slot]);
        if (multiplier->reduced[slot])
            self->gpu->event_destroy(multiplier->reduced[slot]);
    }
    sley_slab_retire(multiplier->slab, NULL);
    free(multiplier->run);
    free(multiplier);
    self->multiplier = NULL;
}

bool sley_multiplier_takes(struct sley_gpu_matrix *matrix, const void *data, int64_t rows,
                           int64_t cols, int64_t row_stride, int64_t col_stride)
{
    if ((col_stride == 1 || cols <= 1) && (row_stride >= cols || rows <= 1))
        *matrix = (struct sley_gpu_matrix){data, rows > 1 ? row_stride : cols, false};
    else if ((row_stride == 1 || rows <= 1) && (col_stride >= rows || cols <= 1))
        *matrix = (struct sley_gpu_matrix){data, cols > 1 ? col_stride : rows, true};
    else
        return rows == 0 || cols == 0;
    return true;
}

bool sley_multiplier_row_stride(int64_t *stride, const sley_tensor *view)
{
    int64_t rows = 1;
    *stride = 0;
    for (int d = view->ndim - 2; d >= 0 && rows > 0; rows *= view->shape[d--]) {
        if (rows == 1)
            *stride = view->stride[d];
        else if (view->shape[d] > 1 && view->stride[d] != rows * *stride)
            return sley_view_rows(view) == 0;
    }
    return true;
}

struct batch {
    struct sley_tile tiles[SLEY_BATCH_TILES];
    int count;
    int64_t floats;
    float *partials;
};

struct pass {
    const struct sley_launch *launch;
    const struct sley_problem *problem;
    struct sley_multiplier *multiplier;
    struct sley_tile next;
    int64_t batches; /* taken so far */
};

static bool is_over(const struct pass *pass)
{
    return sley_tile_is_end(pass->problem, &pass->next);
}

static int take_batch(struct pass *pass, struct batch *batch)
{
    int64_t capacity = pass->multiplier->slot_floats;
    int slot = (int)(pass->batches++ % SLEY_MULTIPLIER_SLOTS);
    batch->count = 0;
    batch->floats = 0;
    batch->partials = (float *)(void *)pass->multiplier->slab->memory + slot * capacity;
    while (!is_over(pass) && batch->count < SLEY_BATCH_TILES &&
           batch->floats + sley_tile_floats(&pass->next) <= capacity) {
        batch->floats += sley_tile_floats(&pass->next);
        batch->tiles[batch->count++] = pass->next;
        sley_tile_next(pass->problem, &pass->next);
    }
    return slot;
}

static sley_status multiply(const struct pass *pass, const struct sley_tile *tile, float *partials)
{
    const struct sley_attachment *self = pass->launch->self;
    const struct sley_problem *problem = pass->problem;
    const struct sley_gemm_weights *weights = &problem->plan->group[tile->group].weights;
    if (weights->k == 0)
        return self->gpu->clear(partials, sley_tile_floats(tile) * sizeof(float),
                                pass->launch->stream);
    int64_t size = (int64_t)sley_dtype_size(weights->dtype);
    struct sley_gpu_product product = {partials,        tile->stride,    .m = tile->rows,
                                       .n = tile->cols, .k = weights->k, .dtype = weights->dtype};
    product.scratch = pass->multiplier->scratch;
    /* After the first batch, the kernel that sums holds some of the multiprocessors. */
    if (pass->batches > 1)
        product.multiprocessors =
            (int)sley_max(self->cards[self->comm->rank].facts.multiprocessors - self->blocks, 0);
    const sley_tensor *x = sley_operand_view(&problem->x, tile->group);
    int64_t row_stride = 0;
    sley_multiplier_row_stride(&row_stride, x);
    sley_multiplier_takes(&product.x,
                          sley_problem_row(problem, &problem->x, tile->group, tile->row, size),
                          product.m, product.k, row_stride, sley_view_step(x));
    sley_multiplier_takes(&product.weight,
                          (const char *)weights->data + tile->col * weights->stride_n * size,
                          product.k, product.n, weights->stride_k, weights->stride_n);
    return self->gpu->multiply(pass->multiplier->slab->matmul, &product, pass->launch->stream);
}

static sley_status compute(const struct pass *pass, const struct batch *batch)
{
    sley_status st = SLEY_OK;
    float *partials = batch->partials;
    for (int t = 0; st == SLEY_OK && t < batch->count; t++) {
        st = multiply(pass, &batch->tiles[t], partials);
        partials += sley_tile_floats(&batch->tiles[t]);
    }
    return st;
}

static void describe_tiles(struct sley_tiles_args *args, const struct sley_problem *problem,
                           const struct batch *batch)
{
    *args = (struct sley_tiles_args){.partials = (const char *)batch->partials,
                                     .y_dtype = problem->y.views->dtype,
                                     .count = (int16_t)batch->count};
    int64_t size = (int64_t)sley_dtype_size(problem->y.views->dtype);
    int64_t floats = 0;
    for (int t = 0; t < batch->count; t++) {
        const struct sley_tile *tile = &batch->tiles[t];
        const struct sley_plan_group *group = &problem->plan->group[tile->group];
        const sley_tensor *y = sley_operand_view(&problem->y, tile->group);
        int64_t row_stride = 0;
        sley_multiplier_row_stride(&row_stride, y);
        int64_t bias_step = group->bias_stride * (int64_t)sley_dtype_size(group->bias_dtype);
        args->tiles[t] = (struct sley_device_tile){
            .y = sley_problem_row(problem, &problem->y, tile->group, tile->row, size) +
                 tile->col * sley_view_step(y) * size,
            .bias = group->bias ? (const char *)group->bias + tile->col * bias_step : NULL,
            .y_row_step = row_stride * size,
            .y_col_step = sley_view_step(y) * size,
            .bias_step = bias_step,
            .first_unit = (int32_t)(floats / 4),
            .row_units = (int32_t)(tile->stride / 4),
            .cols = (int32_t)tile->cols,
            .bias_dtype = group->bias_dtype};
        args->has_bias = args->has_bias || group->bias;
        floats += sley_tile_floats(tile);
    }
}

static sley_status start(const struct sley_launch *launch, struct sley_tiles_args *args,
                         int64_t floats, bool alone)
{
    const struct sley_attachment *self = launch->self;
    int64_t units = floats / 4;
    int blocks = sley_launch_shape(&args->fabric, alone ? &self->solo : &self->fabric, launch,
                                   alone ? SLEY_SHOTS_ONE : sley_launch_choose(self, units), units);
    return self->gpu->launch(SLEY_KERNEL_TILES, blocks, self->threads, args, launch->stream);
}

/* Where the host sums, kernels only add the bias before, in place, and round into y after. */
static sley_status reduce_on_host(const struct sley_launch *launch, struct sley_tiles_args *args,
                                  const struct batch *batch)
{
    sley_status st = SLEY_OK;
    if (args->has_bias) {
        struct sley_tiles_args in_place = *args;
        in_place.y_dtype = SLEY_F32;
        for (struct sley_device_tile *tile = in_place.tiles; tile < in_place.tiles + args->count;
             tile++) {
            tile->y = (char *)batch->partials + (int64_t)tile->first_unit * SLEY_UNIT;
            tile->y_row_step = (int64_t)tile->row_units * SLEY_UNIT;
            tile->y_col_step = sizeof(float);
        }
        st = start(launch, &in_place, batch->floats, true);
        args->has_bias = false;
    }
    struct sley_device_span sums = {(char *)batch->partials,
                                    batch->floats * (int64_t)sizeof(float)};
    if (st == SLEY_OK)
        st = sley_bridge_submit(launch, sley_errand_partials, &sums, sizeof sums);
    return st == SLEY_OK ? start(launch, args, batch->floats, true) : st;
}

static sley_status reduce(const struct pass *pass, const struct batch *batch, void *stream)
{
    struct sley_launch launch = *pass->launch;
    launch.stream = stream;
    struct sley_tiles_args args;
    describe_tiles(&args, pass->problem, batch);
    bool alone = pass->problem->plan->collective == SLEY_GMM_LOCAL || launch.self->comm->size == 1;
    return alone || launch.self->kernels ? start(&launch, &args, batch->floats, alone)
                                         : reduce_on_host(&launch, &args, batch);
}

static sley_status queue(const struct pass *pass, const struct batch *batch, int slot)
{
    const struct sley_attachment *self = pass->launch->self;
    const struct sley_multiplier *multiplier = pass->multiplier;
    sley_status st = self->gpu->event_record(multiplier->computed[slot], pass->launch->stream);
    if (st == SLEY_OK)
        st = self->gpu->stream_follow(self->side, multiplier->computed[slot]);
    if (st == SLEY_OK)
        st = reduce(pass, batch, self->side);
    return st == SLEY_OK ? self->gpu->event_record(multiplier->reduced[slot], self->side) : st;
}

/* Have the caller's stream wait until the batch that was taken `back` ago has left its slot. */
static sley_status await_batch(const struct pass *pass, int back)
{
    int64_t index = pass->batches - 1 - back;
    if (index < 0)
        return SLEY_OK;
    return pass->launch->self->gpu->stream_follow(
        pass->launch->stream, pass->multiplier->reduced[index % SLEY_MULTIPLIER_SLOTS]);
}

/* Nothing is left to overlap with the last batch, so it stays on the caller's stream. That is the
 * whole of a small output. */
static sley_status run_batches(struct pass *pass)
{
    sley_status st = SLEY_OK;
    for (bool last = false; st == SLEY_OK && !last;) {
        struct batch batch;
        int slot = take_batch(pass, &batch);
        last = is_over(pass);
        st = await_batch(pass, SLEY_MULTIPLIER_SLOTS);
        if (st == SLEY_OK)
            st = compute(pass, &batch);
        if (st == SLEY_OK && !last)
            st = queue(pass, &batch, slot);
        /* After a failure too, so that the rank's stream is behind the caller's event. */
        sley_status joined = last || st != SLEY_OK ? await_batch(pass, 1) : SLEY_OK;
        if (st == SLEY_OK && last)
            st = joined == SLEY_OK ? reduce(pass, &batch, pass->launch->stream) : joined;
    }
    return st;
}

static uint64_t hash_run(const struct sley_launch *launch, const struct sley_problem *problem)
{
    uint64_t hash = sley_mix(launch->stamp.detail, launch->stamp.dtype);
    for (int g = 0; g < problem->plan->groups; g++) {
        const struct sley_gemm_weights *weights = &problem->plan->group[g].weights;
        const sley_tensor *x = sley_operand_view(&problem->x, g);
        int64_t row_stride = 0;
        sley_multiplier_row_stride(&row_stride, x);
        const int64_t facts[] = {weights->k,
                                 weights->stride_k,
                                 weights->stride_n,
                                 (intptr_t)weights->data % SLEY_UNIT,
                                 row_stride,
                                 sley_view_step(x),
                                 (intptr_t)x->data % SLEY_UNIT};
        for (size_t i = 0; i < SLEY_COUNT(facts); i++)
            hash = sley_mix(hash, facts[i]);
    }
    return hash;
}

/* cuBLASLt loads a kernel when it first needs it, and that waits for every kernel in the context.
 * Where ranks share one, a peer's might be waiting for this rank. So they all run new products
 * once, and meet on the host, before any launches a kernel that waits. */
static sley_status rehearse(struct pass pass)
{
    const struct sley_call *call = &pass.launch->call;
    uint64_t hash = hash_run(pass.launch, pass.problem);
    uint64_t *memory = &pass.multiplier->rehearsed[hash % SLEY_MULTIPLIER_MEMORY];
    const bool is_new = *memory != hash;
    const void *shown[SLEY_MAX_RANKS];
    sley_status st = sley_request_show(call, shown, &is_new, sizeof is_new);
    bool any = false;
    for (int r = 0; st == SLEY_OK && r < call->comm->size; r++)
        any = any || *(const bool *)shown[r];
    while (st == SLEY_OK && is_new && !is_over(&pass)) {
        struct batch batch;
        take_batch(&pass, &batch);
        st = compute(&pass, &batch);
    }
    *memory = hash;
    return st == SLEY_OK && any ? sley_exchange_sync(call) : st;
}

sley_status sley_multiplier_run(const struct sley_launch *launch,
                                const struct sley_problem *problem)
{
    struct pass pass = {launch, problem, launch->self->multiplier,
                        .next = sley_tile_first(problem)};
    sley_status st = launch->meets && launch->capture == 0 ? rehearse(pass) : SLEY_OK;
    return st == SLEY_OK ? run_batches(&pass) : st;
}
