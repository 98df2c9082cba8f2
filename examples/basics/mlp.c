/* A tensor-parallel SwiGLU MLP, with the residual add and RMSNorm that follow it.
 *
 *     $ cc mlp.c $(pkg-config --cflags --libs sley) -lm -o mlp
 *     $ sley run -n 2 ./mlp */
#include "../check.h"

#include <math.h>

enum {
    TOKENS = 3,
    HIDDEN = 16,
    INNER = 8 /* on each rank */
};

static sley_tensor filled(float *data, int rows, int columns, float value)
{
    for (int i = 0; i < rows * columns; i++)
        data[i] = value;
    return sley_matrix(data, SLEY_F32, rows, columns);
}

int main(void)
{
    sley_comm *comm;
    check(sley_comm_init_env(&comm, NULL));
    float tokens[2][TOKENS * HIDDEN], features[TOKENS * INNER], weights[3][HIDDEN * INNER];
    sley_tensor x = filled(tokens[0], TOKENS, HIDDEN, 1);
    sley_tensor residual = filled(tokens[1], TOKENS, HIDDEN, 5);
    sley_tensor inner = filled(features, TOKENS, INNER, 0);
    sley_tensor w_gate = filled(weights[0], HIDDEN, INNER, 1.0F / HIDDEN);
    sley_tensor w_up = filled(weights[1], HIDDEN, INNER, 2.0F / HIDDEN);
    sley_tensor w_down = filled(weights[2], INNER, HIDDEN, 1.0F / INNER);

    sley_matmul_options gate = {
        .size = sizeof gate, .activation = SLEY_ACTIVATION_SWIGLU, .up = &w_up};
    check(sley_matmul(comm, &inner, &x, &w_gate, &gate, NULL));

    sley_norm norm = {
        .size = sizeof norm, .residual_out = &residual, .residual = &residual, .epsilon = 1e-5};
    sley_matmul_options down = {.size = sizeof down, .norm = &norm};
    check(sley_matmul_allreduce(comm, &x, &inner, &w_down, &down, NULL));

    /* Each rank adds silu(1) * 2 to the residual, and a row of equal numbers is normed to ones. */
    double sum = 5 + sley_comm_size(comm) * 2 / (1 + exp(-1));
    for (int i = 0; i < TOKENS * HIDDEN; i++)
        expect(fabs(tokens[1][i] / sum - 1) < 1e-5 && fabsf(tokens[0][i] - 1) < 1e-5);
    printf("rank %d: the residual is now %g\n", sley_comm_rank(comm), tokens[1][0]);
    sley_comm_destroy(comm);
    return 0;
}
