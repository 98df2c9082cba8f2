/* One layer with its weights in each format, and then from integers that a checkpoint gives.
 *
 *     $ cc weights.c $(pkg-config --cflags --libs sley) -lm -o weights
 *     $ ./weights */
#include "../check.h"

#include <math.h>

enum {
    K = 512,
    N = 256,
    BLOCK = 128
};

static float x[K];

static void multiply(sley_comm *comm, float *y, const sley_weights *packed)
{
    uint16_t narrow[K];
    check(sley_convert(narrow, SLEY_BF16, x, SLEY_F32, K));
    sley_tensor in = sley_matrix(narrow, SLEY_BF16, 1, K), out = sley_matrix(y, SLEY_F32, 1, N);
    sley_matmul_options options = {.size = sizeof options, .packed = packed};
    check(sley_matmul(comm, &out, &in, NULL, &options, NULL));
}

static void round_here(sley_comm *comm)
{
    static uint16_t data[K * N];
    for (int i = 0; i < K * N; i++)
        check(sley_convert(&data[i], SLEY_BF16, &(double){sin((double)i * i) / 50}, SLEY_F64, 1));
    sley_tensor weight = sley_matrix(data, SLEY_BF16, K, N);
    const char *names[] = {"plain", "lossless", "int8", "int4"};
    float y[4][N];
    for (int i = 0; i < 4; i++) {
        sley_weights *packed;
        sley_weights_options options = {.size = sizeof options, .format = SLEY_WEIGHTS_PLAIN + i};
        check(sley_weights_pack(&packed, &weight, 1, &options));
        multiply(comm, y[i], packed);
        double error = 0, size = 0;
        for (int j = 0; j < N; j++) {
            error += pow(y[i][j] - y[0][j], 2);
            size += pow(y[0][j], 2);
        }
        printf("%-8s %5.2f bits a weight, relative error %.4f\n", names[i],
               8.0 * (double)sley_weights_bytes(packed) / (K * N), sqrt(error / size));
        expect(sqrt(error / size) < 0.1);
        sley_weights_destroy(packed);
    }
}

static void take_integers(sley_comm *comm)
{
    static uint8_t integers[K * N];
    static float scales[K / BLOCK * N], offsets[K / BLOCK * N];
    for (int i = 0; i < K * N; i++)
        integers[i] = 11;
    for (int i = 0; i < K / BLOCK * N; i++) {
        const float zero_point = 8;
        scales[i] = 0.25F;
        offsets[i] = -zero_point * scales[i];
    }
    sley_tensor q = sley_matrix(integers, SLEY_U8, K, N);
    sley_tensor scale = sley_matrix(scales, SLEY_F32, K / BLOCK, N);
    sley_tensor offset = sley_matrix(offsets, SLEY_F32, K / BLOCK, N);
    sley_weights *packed;
    sley_weights_options options = {.size = sizeof options,
                                    .format = SLEY_WEIGHTS_INT4,
                                    .block = BLOCK,
                                    .scale = &scale,
                                    .offset = &offset,
                                    .dtype = SLEY_BF16};
    check(sley_weights_pack(&packed, &q, 1, &options));

    float y[N];
    multiply(comm, y, packed);
    for (int j = 0; j < N; j++)
        expect(fabs(y[j] - 0.75 * K / 4) < 0.01); /* x adds up to K / 4 */
    sley_weights_destroy(packed);
}

int main(void)
{
    sley_comm *comm;
    check(sley_comm_init_env(&comm, NULL));
    for (int k = 0; k < K; k++)
        x[k] = k % 4 == 3 ? -0.5F : 0.5F;
    round_here(comm);
    take_integers(comm);
    sley_comm_destroy(comm);
    return 0;
}
