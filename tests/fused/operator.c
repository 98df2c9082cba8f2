#include "operator.h"

#include "support/values.h"

static void draw_split(struct operator_shape *shape, uint64_t *random)
{
    int64_t left = shape->rows;
    for (int r = 0; r < shape->ranks; r++) {
        int64_t even = shape->rows / shape->ranks + (r < shape->rows % shape->ranks);
        int64_t any = chance(random, 4) ? 0 : random_between(random, 0, left);
        shape->split[r] = r == shape->ranks - 1 ? left : shape->uneven ? any : even;
        left -= shape->split[r];
    }
}

struct operator_shape operator_draw(uint64_t seed, int ranks)
{
    static const sley_dtype types[] = {SLEY_BF16, SLEY_F16, SLEY_F32};
    uint64_t random = seed;
    struct operator_shape shape = {.seed = seed, .ranks = ranks, .collective = seed % 4};
    bool splits = shape.collective >= SLEY_GMM_REDUCE_SCATTER;
    bool gathers = shape.collective == SLEY_GMM_ALLGATHER;
    shape.multiplies = splits || !chance(&random, 3);
    shape.gated =
        shape.multiplies && (gathers || shape.collective == SLEY_GMM_LOCAL) && !chance(&random, 3);
    shape.normed = !shape.gated && (!splits || chance(&random, 2));
    shape.uneven = splits && chance(&random, 2);
    shape.dtype = types[random_between(&random, 0, 2)];
    shape.y_dtype = shape.multiplies && chance(&random, 3) ? SLEY_F32 : shape.dtype;
    shape.groups = gathers || !shape.multiplies || chance(&random, 2)
                       ? 1
                       : (int)random_between(&random, 2, OPERATOR_GROUPS);
    /* A large one has several batches, or several rounds of several steps. */
    bool large = chance(&random, shape.multiplies ? 6 : 2);
    for (int g = 0; g < shape.groups; g++) {
        shape.m[g] =
            chance(&random, 12) ? 0 : random_between(&random, 1, large ? 900 / shape.groups : 20);
        shape.rows += shape.m[g];
    }
    shape.k = chance(&random, 16) ? 0 : random_between(&random, 1, !large ? 70 : gathers ? 400 : 2);
    shape.n = chance(&random, 16) ? 0
                                  : random_between(&random, 1,
                                                   !large    ? 150
                                                   : gathers ? 2
                                                             : 400);
    if (chance(&random, 4) && !(large && gathers))
        shape.n = (shape.n + 63) / 64 * 64;
    draw_split(&shape, &random);
    return shape;
}

double operator_value(const struct operator_shape *shape, enum operand operand, int rank, int64_t i,
                      int64_t j)
{
    uint64_t random = shape->seed << 44 ^ (uint64_t)(operand * 8 + rank) << 36 ^ i << 18 ^ j;
    return ((double)(random_bits(&random) % 65) - 32) / 16;
}

enum layout {
    ANY_MATRIX,
    ANY_ROWS,
    DENSE_ROWS, /* the last stride is 1 */
    DENSE
};

static bool suits(const sley_tensor *view, enum layout layout)
{
    sley_tensor dense = sley_tensor_dense(view->data, view->dtype, view->ndim, view->shape);
    bool fits = true;
    for (int d = layout == DENSE ? 0 : view->ndim - 1; layout >= DENSE_ROWS && d < view->ndim; d++)
        fits = fits && view->stride[d] == dense.stride[d];
    return fits;
}

static sley_tensor add_view(struct operator_rank *self, sley_dtype dtype, int64_t rows,
                            int64_t cols, enum layout layout)
{
    struct buffer *buffer = &self->buffers[self->buffer_count++];
    for (;;) {
        sley_tensor view = lay_out(buffer, &self->random, dtype, rows, cols, layout != ANY_MATRIX);
        if (rows * cols == 0 || suits(&view, layout))
            return view;
        guarded_free(buffer->memory, buffer->bytes);
    }
}

/* Fill `rows` rows from the operand's row `first` on. Columns past the first `n` are the next
 * operand's, as in a gate that is stored with its up projection. */
static void fill(const struct operator_rank *self, const sley_tensor *view, enum operand operand,
                 int64_t first, int64_t rows, int64_t n)
{
    bool gathers = self->shape.collective == SLEY_GMM_ALLGATHER;
    int rank = operand >= OPERAND_RESIDUAL || (operand == OPERAND_X && gathers) ? 0 : self->rank;
    for (int64_t i = 0; i < rows; i++) {
        int64_t start = row_offset(view, i);
        for (int64_t j = 0; j < view->shape[view->ndim - 1]; j++)
            store_real(view->data, view->dtype, start + j * view->stride[view->ndim - 1],
                       operator_value(&self->shape, operand + j / n, rank, first + i, j % n));
    }
}

static sley_tensor add_weight(struct operator_rank *self, enum operand operand, int g, int parts)
{
    int64_t k = self->shape.k;
    sley_tensor view = add_view(self, self->shape.dtype, k, parts * self->n, ANY_MATRIX);
    fill(self, &view, operand, g * k, k, self->n);
    return view;
}

static sley_tensor add_vector(struct operator_rank *self, uint64_t *random, sley_dtype dtype,
                              enum operand operand, int g, int parts)
{
    sley_tensor row = add_view(self, chance(random, 2) ? SLEY_F32 : dtype, 1, parts * self->n,
                               operand == OPERAND_NORM_WEIGHT ? DENSE_ROWS : ANY_MATRIX);
    fill(self, &row, operand, g, 1, self->n);
    sley_tensor vector = sley_vector(row.data, row.dtype, parts * self->n);
    vector.stride[0] = row.stride[row.ndim - 1];
    return vector;
}

static void add_weights(struct operator_rank *self)
{
    const struct operator_shape *shape = &self->shape;
    bool two_weights = shape->gated && chance(&self->random, 2);
    bool two_biases = shape->gated && chance(&self->random, 2);
    for (int g = 0; g < shape->groups; g++) {
        self->weight[g] = add_weight(self, OPERAND_GATE, g, 1 + (shape->gated && !two_weights));
        self->bias[g] = add_vector(self, &self->random, shape->dtype, OPERAND_GATE_BIAS, g,
                                   1 + (shape->gated && !two_biases));
        if (two_weights)
            self->up[g] = add_weight(self, OPERAND_UP, g, 1);
        if (two_biases)
            self->up_bias[g] = add_vector(self, &self->random, shape->dtype, OPERAND_UP_BIAS, g, 1);
    }
    sley_weights_options options = {.size = sizeof options,
                                    .gated = shape->gated && !two_weights,
                                    .up = two_weights ? self->up : NULL};
    if (chance(&self->random, 2))
        CHECK_OK(sley_weights_pack(&self->packed, self->weight, shape->groups, &options));
    self->desc = (sley_gmm_desc){.size = sizeof self->desc,
                                 .groups = shape->groups,
                                 .weight = self->packed ? NULL : self->weight,
                                 .packed = self->packed,
                                 .bias = self->bias,
                                 .collective = shape->collective,
                                 .activation = shape->gated ? SLEY_ACTIVATION_SWIGLU : 0,
                                 .up = self->packed ? NULL : options.up,
                                 .up_bias = two_biases ? self->up_bias : NULL};
    if (shape->groups > 1 || chance(&self->random, 2))
        CHECK_OK(sley_gmm_plan_create(&self->plan, self->comm, &self->desc));
}

static void add_norm(struct operator_rank *self, int64_t spare)
{
    sley_dtype dtype = self->shape.y_dtype;
    self->norm = (sley_norm){.size = sizeof self->norm};
    self->args.norm = &self->norm;
    /* The ranks of a plain allreduce must agree on the norm. */
    uint64_t random = self->shape.multiplies ? self->random : ~self->shape.seed;
    self->norm.epsilon = chance(&random, 2) ? 0 : 0.25;
    self->norm.weight_offset = chance(&random, 3);
    if (!chance(&random, 4)) {
        self->norm_weight = add_vector(self, &random, dtype, OPERAND_NORM_WEIGHT, 0, 1);
        self->norm.weight = &self->norm_weight;
    }
    if (chance(&random, 4))
        return;
    dtype = chance(&random, 3) ? SLEY_F32 : dtype;
    self->residual = add_view(self, dtype, self->rows + spare, self->n, DENSE_ROWS);
    fill(self, &self->residual, OPERAND_RESIDUAL, self->first_row, self->rows, self->n);
    self->residual_out = chance(&self->random, 2)
                             ? self->residual
                             : add_view(self, dtype, self->rows + spare, self->n, DENSE_ROWS);
    self->norm.residual = &self->residual;
    self->norm.residual_out = &self->residual_out;
}

void operator_prepare(struct operator_rank *self, sley_comm *comm, struct operator_shape shape)
{
    int rank = sley_comm_rank(comm);
    bool gathers = shape.collective == SLEY_GMM_ALLGATHER;
    bool scatters = shape.collective == SLEY_GMM_REDUCE_SCATTER;
    int64_t before = 0;
    for (int r = 0; r < rank; r++)
        before += shape.split[r];
    *self = (struct operator_rank){.shape = shape,
                                   .comm = comm,
                                   .rank = rank,
                                   .random = shape.seed * OPERATOR_RANKS + rank,
                                   .first_row = scatters ? before : 0,
                                   .rows = scatters ? shape.split[rank] : shape.rows,
                                   .n = shape.n + (gathers ? rank % 2 : 0)};
    int64_t spare = shape.uneven || shape.groups > 1 ? random_between(&self->random, 0, 2) : 0;
    enum layout plain = shape.collective == SLEY_GMM_LOCAL ? DENSE_ROWS : DENSE;
    self->y = add_view(self, shape.y_dtype, self->rows + spare, self->n,
                       !shape.multiplies ? plain
                       : shape.normed    ? DENSE_ROWS
                                         : ANY_ROWS);
    int64_t x_rows = gathers ? shape.split[rank] : shape.rows;
    int64_t width = shape.multiplies ? shape.k : shape.n;
    self->x = !shape.multiplies && chance(&self->random, 2)
                  ? self->y
                  : add_view(self, shape.dtype, x_rows + (gathers ? spare : 0), width,
                             shape.multiplies ? ANY_ROWS : plain);
    fill(self, &self->x, OPERAND_X, gathers ? before : 0, x_rows, width);
    self->counts = sley_vector(self->shape.m, SLEY_I64, shape.groups);
    self->split = sley_vector(self->shape.split, SLEY_I64, shape.ranks);
    self->args = (sley_gmm_args){.size = sizeof self->args,
                                 .y = &self->y,
                                 .y_count = 1,
                                 .x = &self->x,
                                 .x_count = 1,
                                 .rows = shape.groups > 1 ? &self->counts : NULL,
                                 .split = shape.uneven ? &self->split : NULL};
    if (gathers && chance(&self->random, 2)) {
        self->gathered = add_view(self, shape.dtype, shape.rows + spare, shape.k, ANY_ROWS);
        self->args.gathered = &self->gathered;
    }
    if (shape.multiplies)
        add_weights(self);
    if (shape.normed)
        add_norm(self, spare);
}

sley_status operator_run(const struct operator_rank *self, sley_stream *stream)
{
    static __typeof__(sley_matmul) *const calls[] = {[SLEY_GMM_ALLREDUCE] = sley_matmul_allreduce,
                                                     [SLEY_GMM_LOCAL] = sley_matmul,
                                                     [SLEY_GMM_REDUCE_SCATTER] =
                                                         sley_matmul_reduce_scatter,
                                                     [SLEY_GMM_ALLGATHER] = sley_allgather_matmul};
    if (self->plan)
        return sley_gmm_run(self->plan, &self->args, stream);
    if (!self->shape.multiplies)
        return (self->shape.collective == SLEY_GMM_LOCAL ? sley_rms_norm : sley_allreduce_norm)(
            self->comm, &self->y, &self->x, &self->norm, stream);
    const sley_matmul_options options = {.size = sizeof options,
                                         .packed = self->packed,
                                         .bias = self->desc.bias,
                                         .activation = self->desc.activation,
                                         .up = self->desc.up,
                                         .up_bias = self->desc.up_bias,
                                         .split = self->args.split,
                                         .gathered = self->args.gathered,
                                         .norm = self->args.norm};
    return calls[self->shape.collective](self->comm, &self->y, &self->x, self->desc.weight,
                                         &options, stream);
}

void operator_release(struct operator_rank *self)
{
    sley_gmm_plan_destroy(self->plan);
    sley_weights_destroy(self->packed);
    for (int i = 0; i < self->buffer_count; i++)
        guarded_free(self->buffers[i].memory, self->buffers[i].bytes);
}
