/* digest [sum]: a rank under a launcher. It runs seeded work, and prints a line with its rank, a
 * hash of its results' bits, and for each rank whether it shares this host. With "sum", the work is
 * one small allreduce. */
#include "base/util.h"
#include "fused/layer.h"
#include "support/values.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static uint64_t hash;

static void absorb(const unsigned char *data, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        hash = sley_mix(hash, data[i]);
}

/* Magnitudes differ so much that any other order of adding gives other bits. */
static void *draw(sley_comm *comm, size_t count, sley_dtype dtype)
{
    uint64_t seed = count * SLEY_MAX_RANKS + (uint64_t)sley_comm_rank(comm);
    void *values = malloc(count * sley_dtype_size(dtype));
    CHECK(values);
    for (size_t i = 0; i < count; i++) {
        int exponent = (int)random_between(&seed, -8, 8);
        store_real(values, dtype, (int64_t)i, ldexp(random_real(&seed), exponent));
    }
    return values;
}

static void reduce(sley_comm *comm, size_t block, sley_dtype dtype)
{
    int last = sley_comm_size(comm) - 1;
    size_t count = block * (size_t)sley_comm_size(comm);
    size_t bytes = count * sley_dtype_size(dtype);
    void *src = draw(comm, count, dtype);
    void *dst = calloc(bytes, 1);
    CHECK(dst);
    CHECK_OK(sley_reduce(comm, dst, src, count, dtype, SLEY_SUM, last, NULL));
    absorb(dst, bytes);
    CHECK_OK(sley_reduce_scatter(comm, dst, src, block, dtype, SLEY_SUM, NULL));
    absorb(dst, bytes);
    CHECK_OK(sley_alltoall(comm, dst, src, block, dtype, NULL));
    absorb(dst, bytes);
    CHECK_OK(sley_allreduce(comm, dst, src, count, dtype, SLEY_SUM, NULL));
    absorb(dst, bytes);
    free(dst);
    free(src);
}

static void multiply(sley_comm *comm, int groups, int64_t m, int64_t n, sley_dtype y_dtype)
{
    static struct shape shape;
    shape_uniform(&shape, groups, m, 24, n);
    shape.y_dtype = y_dtype;
    shape.exact = false;
    struct layer *layer = layer_create(comm, &shape);
    CHECK_OK(sley_gmm_run(layer->plan, &layer->args, NULL));
    hash = sley_mix(hash, layer_check(layer));
    layer_destroy(layer);
}

static void work(sley_comm *comm)
{
    static const sley_dtype dtypes[] = {SLEY_F32, SLEY_BF16, SLEY_F16, SLEY_F64};
    for (size_t i = 0; i < SLEY_COUNT(dtypes); i++) {
        reduce(comm, 3, dtypes[i]);
        reduce(comm, 1021, dtypes[i]);
    }
    reduce(comm, 70001, SLEY_F32);
    reduce(comm, 70001, SLEY_BF16);
    multiply(comm, 3, 2, 200, SLEY_F32);
    multiply(comm, 2, 100, 520, SLEY_BF16);
}

int main(int argc, char **argv)
{
    sley_comm *comm = NULL;
    CHECK_OK(sley_comm_init_env(&comm, NULL));
    if (argc == 2 && strcmp(argv[1], "sum") == 0) {
        int64_t one = 1;
        CHECK_OK(sley_allreduce(comm, &hash, &one, 1, SLEY_I64, SLEY_SUM, NULL));
    } else {
        work(comm);
    }
    printf("rank %d hash %" PRIx64 " near ", sley_comm_rank(comm), hash);
    for (int peer = 0; peer < sley_comm_size(comm); peer++)
        putchar(strcmp(sley_comm_transport(comm, peer), "shm") == 0 ? 'y' : 'n');
    putchar('\n');
    CHECK_OK(sley_comm_finalize(comm));
    sley_comm_destroy(comm);
    return 0;
}
