/* The matmul kernels alone, on one core, with weights in each format and in place.
 *
 *   bench_gemm [-t bf16|fp16|fp32] [-r ROUNDS] [-x] [SHAPE...]
 *
 * A SHAPE is a name from the table below, or ROWS,ROWS,...xKxN. -x transposes x. SLEY_KERNEL picks
 * the family. The forms take turns, and each run reads weights that are not in any cache. */
#include "kernel/gemm.h"
#include "../clock.h"
#include "base/memory.h"
#include "base/settings.h"
#include "base/util.h"
#include "kernel/lossless.h"
#include "kernel/quantise.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_GROUPS 64
#define MAX_ROUNDS 1000
#define POOL_BYTES ((size_t)192 << 20) /* of weights: more than a last-level cache */

/* Tiles are cut as the fused operator cuts them. */
#define TILE_ROWS 192
#define TILE_FLOATS (96 << 10)

#define TIMES_4(rows) rows "," rows "," rows "," rows

static const char *const named_shapes[][2] = {
    {"small", "256,1024x128x256"},
    {"dense-decode", "1x7168x4096"},
    {"moe-decode", TIMES_4("1,2,0,1,3,1,4,1") "x384x2048"},
    {"moe-batch", TIMES_4("16,8,24,12,20,10,30,8") "x384x2048"},
    {"moe-prefill", "96,160,128,64,192,128,112,144x704x2048"},
    {"dense-prefill", "1024x3072x1408"},
};

enum form {
    PACKED,
    KN,
    NK,
    LOSSLESS,
    INT8,
    INT4,
    FORMS
};

struct shape {
    int groups;
    int64_t rows[MAX_GROUPS];
    int64_t total_rows, busy_groups, k, n;
};

/* Random values, or copies of one packed matrix. */
struct pool {
    char *data;
    size_t used;
};

struct bench {
    const struct sley_family *family;
    sley_dtype dtype;
    int64_t size; /* of an element */
    int rounds;
    bool transposed_x;
    struct pool x, pools[FORMS];
    struct sley_gemm_weights weights[FORMS]; /* but for their memory */
    size_t bytes[FORMS];
    float *out;
    void *scratch;
};

static void die(const char *what, const char *detail)
{
    fprintf(stderr, "bench_gemm: %s%s\n", what, detail);
    exit(EXIT_FAILURE);
}

static void *checked(void *memory)
{
    if (!memory)
        die("out of memory", "");
    return memory;
}

/* Shaped as trained weights are: the sum of four uniform numbers. */
static float bell(uint64_t index)
{
    uint64_t bits = sley_mix(sley_mix(1, index), 1);
    float sum = 0;
    for (int i = 0; i < 4; i++, bits >>= 16)
        sum += (float)(bits & 0xffff) - 0x1p15F + 0.37F;
    return sum * 0x1p-21F;
}

static struct pool pool_fill(void *memory, sley_dtype dtype)
{
    static float values[1 << 20];
    for (size_t i = 0; i < SLEY_COUNT(values); i++)
        values[i] = bell(i);
    const size_t bytes = SLEY_COUNT(values) * sley_dtype_size(dtype);
    struct pool pool = {checked(memory), 0};
    for (size_t at = 0; at < POOL_BYTES; at += bytes)
        sley_convert(pool.data + at, dtype, values, SLEY_F32, SLEY_COUNT(values));
    return pool;
}

static const char *pool_take(struct pool *pool, size_t bytes)
{
    if (bytes > POOL_BYTES)
        die("a matrix is larger than the pool", "");
    size_t start = pool->used + bytes > POOL_BYTES ? 0 : pool->used;
    pool->used = start + sley_round_up(bytes, SLEY_LINE);
    return pool->data + start;
}

static struct shape parse_shape(const char *name)
{
    const char *text = name;
    for (size_t i = 0; i < SLEY_COUNT(named_shapes); i++)
        if (strcmp(name, named_shapes[i][0]) == 0)
            text = named_shapes[i][1];
    struct shape shape = {0};
    char *end = NULL;
    do {
        int64_t rows = sley_max(strtol(end ? end + 1 : text, &end, 10), 0);
        shape.rows[shape.groups++] = rows;
        shape.total_rows += rows;
        shape.busy_groups += rows > 0;
    } while (*end == ',' && shape.groups < MAX_GROUPS);
    shape.k = *end == 'x' ? strtol(end + 1, &end, 10) : 0;
    shape.n = *end == 'x' ? strtol(end + 1, &end, 10) : 0;
    if (*end || shape.total_rows < 1 || shape.k < 1 || shape.n < 1)
        die("not a shape: ", name);
    return shape;
}

static void run_group(struct bench *bench, const struct sley_gemm_weights *weights, int64_t rows)
{
    const char *x = pool_take(&bench->x, rows * weights->k * bench->size);
    const int64_t height = sley_div_up(rows, sley_div_up(rows, TILE_ROWS));
    const int64_t width = TILE_FLOATS / height / SLEY_GEMM_COLUMN_UNIT * SLEY_GEMM_COLUMN_UNIT;
    const void *x_rows[TILE_ROWS];
    struct sley_gemm_tile tile = {.weights = weights,
                                  .x = x_rows,
                                  .x_stride = bench->transposed_x ? rows : 1,
                                  .out = bench->out};
    for (int64_t row = 0; row < rows; row += height) {
        tile.rows = sley_min(height, rows - row);
        for (int64_t i = 0; i < tile.rows; i++)
            x_rows[i] = x + (row + i) * (bench->transposed_x ? 1 : weights->k) * bench->size;
        for (tile.col = 0; tile.col < weights->n; tile.col += width) {
            tile.cols = sley_min(width, weights->n - tile.col);
            tile.out_stride = sley_round_up(tile.cols, SLEY_GEMM_COLUMN_UNIT) + 16;
            sley_gemm_run(bench->family, &tile, bench->scratch);
        }
    }
}

static void prepare(struct bench *bench, const struct shape *shape, enum form form)
{
    const sley_weights_format formats[FORMS] = {
        [LOSSLESS] = SLEY_WEIGHTS_LOSSLESS, [INT8] = SLEY_WEIGHTS_INT8, [INT4] = SLEY_WEIGHTS_INT4};
    size_t bytes = (size_t)(shape->k * shape->n * bench->size);
    const struct sley_quantise_source source = {.values = {.data = pool_take(&bench->x, bytes),
                                                           .dtype = bench->dtype,
                                                           .k = shape->k,
                                                           .n = shape->n,
                                                           .stride_k = form == NK ? 1 : shape->n,
                                                           .stride_n = form == NK ? shape->k : 1},
                                                .block =
                                                    form == INT8 ? INT32_MAX + INT64_C(1) : 128};
    struct sley_gemm_weights weights = source.values;
    char *pool = bench->pools[form].data;
    if (form != KN && form != NK) {
        weights.data = pool;
        weights.packed = true;
        weights.format = form == LOSSLESS && bench->dtype != SLEY_BF16 ? 0 : formats[form];
        weights.block = sley_stored_block(source.block);
        bytes = sley_gemm_packed_bytes(&weights);
        if (bytes > POOL_BYTES / 2)
            die("a matrix is larger than the pool", "");
        if (weights.format == SLEY_WEIGHTS_LOSSLESS)
            bytes = sley_lossless_pack(bench->family->gemm, pool, POOL_BYTES, &source.values);
        else if (!sley_is_quantised(&weights))
            sley_gemm_pack(bench->family, pool, &source.values);
        else if (sley_quantise(bench->family->gemm, &weights, &source, "w") != SLEY_OK)
            die(sley_last_error(), "");
        for (size_t at = bytes; at + bytes <= POOL_BYTES; at += bytes)
            memcpy(pool + at, pool, bytes);
    }
    bench->pools[form].used = 0;
    bench->weights[form] = weights;
    bench->bytes[form] = bytes;
}

static double time_run(struct bench *bench, const struct shape *shape, enum form form)
{
    struct sley_gemm_weights weights = bench->weights[form];
    bench->x.used = 0;
    double start = now_ms();
    for (int g = 0; g < shape->groups; g++) {
        if (shape->rows[g] == 0)
            continue;
        weights.data = pool_take(&bench->pools[form], bench->bytes[form]);
        run_group(bench, &weights, shape->rows[g]);
    }
    return now_ms() - start;
}

static void measure(struct bench *bench, const char *name)
{
    const struct shape shape = parse_shape(name);
    double times[FORMS][MAX_ROUNDS];
    double median[FORMS];
    for (int form = 0; form < FORMS; form++)
        prepare(bench, &shape, form);
    for (int round = 0; round < bench->rounds; round++)
        for (int form = 0; form < FORMS; form++)
            times[form][round] = time_run(bench, &shape, form);
    for (int form = 0; form < FORMS; form++)
        median[form] = median_of(times[form], bench->rounds);
    const double elements = (double)shape.k * (double)shape.n / 1e6;
    printf("%-18s %10.3f %8.1f %8.1f", name, median[PACKED],
           2 * elements * (double)shape.total_rows / median[PACKED],
           elements * (double)(shape.busy_groups * bench->size) / median[PACKED]);
    for (int form = PACKED + 1; form < FORMS; form++)
        printf(" %8.2f", median[PACKED] / median[form]);
    putchar('\n');
}

static sley_dtype parse_dtype(const char *name)
{
    const sley_dtype dtypes[] = {SLEY_BF16, SLEY_F16, SLEY_F32};
    for (size_t i = 0; i < SLEY_COUNT(dtypes); i++)
        if (strcmp(name, sley_dtype_name(dtypes[i])) == 0)
            return dtypes[i];
    die("not a type: ", name);
    return SLEY_DTYPE_NONE;
}

int main(int argc, char **argv)
{
    struct bench bench = {.dtype = SLEY_BF16};
    int64_t rounds = 7;
    for (int option; (option = getopt(argc, argv, "t:r:x")) != -1;) {
        if (option == 't')
            bench.dtype = parse_dtype(optarg);
        else if (option == 'x')
            bench.transposed_x = true;
        else if (option != 'r' || !sley_parse_integer(optarg, 1, MAX_ROUNDS, &rounds))
            die("usage: bench_gemm [-t bf16|fp16|fp32] [-r ROUNDS] [-x] [SHAPE...]", "");
    }
    if (sley_family_get(&bench.family) != SLEY_OK)
        die(sley_last_error(), "");
    bench.rounds = (int)rounds;
    bench.size = (int64_t)sley_dtype_size(bench.dtype);
    bench.x = pool_fill(sley_pages_alloc(POOL_BYTES, "x"), bench.dtype);
    /* Users' own weights seldom lie in huge pages. */
    bench.pools[KN] = pool_fill(aligned_alloc(SLEY_LINE, POOL_BYTES), bench.dtype);
    bench.pools[NK] = pool_fill(aligned_alloc(SLEY_LINE, POOL_BYTES), bench.dtype);
    for (int form = 0; form < FORMS; form++)
        if (!bench.pools[form].data)
            bench.pools[form].data = checked(sley_pages_alloc(POOL_BYTES, "weights"));
    bench.out = checked(sley_pages_alloc(2 * sizeof(float) * TILE_FLOATS, "a tile"));
    bench.scratch = checked(sley_pages_alloc(sley_gemm_scratch_bytes(), "scratch"));

    printf("%s, %s, median of %d. The other forms' speeds are over that of plain packed weights.\n"
           "%-18s %10s %8s %8s %8s %8s %8s %8s %8s\n",
           bench.family->name, sley_dtype_name(bench.dtype), bench.rounds, "shape", "packed ms",
           "GFLOP/s", "GB/s", "[K,N]", "[N,K]", "lossless", "int8", "int4");
    for (int i = optind; i < argc; i++)
        measure(&bench, argv[i]);
    for (size_t i = 0; optind == argc && i < SLEY_COUNT(named_shapes); i++)
        measure(&bench, named_shapes[i][0]);
    return 0;
}
