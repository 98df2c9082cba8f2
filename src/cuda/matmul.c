/* Products on the tensor cores, by cuBLASLt. It is large, so only a plan loads it. */
#include "cuda/module.h"

#include "base/util.h"

#include <cublasLt.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define RECIPES 256

/* The internal ones are what the header's own inline functions call. */
#define LT_FUNCTIONS(EACH)                                                                         \
    EACH(cublasLtCreate)                                                                           \
    EACH(cublasLtDestroy)                                                                          \
    EACH(cublasLtGetStatusName)                                                                    \
    EACH(cublasLtMatmul)                                                                           \
    EACH(cublasLtMatmulAlgoGetHeuristic)                                                           \
    EACH(cublasLtMatmulDescInit_internal)                                                          \
    EACH(cublasLtMatmulDescSetAttribute)                                                           \
    EACH(cublasLtMatmulPreferenceInit_internal)                                                    \
    EACH(cublasLtMatmulPreferenceSetAttribute)                                                     \
    EACH(cublasLtMatrixLayoutInit_internal)

#define LT_MEMBER(name) __typeof__(name) *(name);
#define LT_SYMBOL(name) {#name, &lt.name},

static struct {
    LT_FUNCTIONS(LT_MEMBER)
} lt;

/* All that decides how a product is done. It has no padding. */
struct key {
    int64_t m, n, k;
    int64_t c_pitch, x_pitch, weight_pitch;
    int64_t scratch_bytes;
    int32_t dtype, multiprocessors;
    uint32_t c_alignment, x_alignment, weight_alignment;
    int16_t x_by_columns, weight_by_columns;
};

struct recipe {
    struct key key; /* zeros until it is ready */
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t weight, x, c;
    cublasLtMatmulAlgo_t algorithm;
};

struct sley_gpu_matmul {
    cublasLtHandle_t handle;
    struct recipe recipes[RECIPES]; /* by hash */
};

static sley_status load(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static bool loaded;
    const struct cuda_symbol symbols[] = {LT_FUNCTIONS(LT_SYMBOL)};
    pthread_mutex_lock(&lock);
    sley_status st = loaded ? SLEY_OK
                            : cuda_load("libcublasLt.so." CUDA_SYMBOL(CUBLAS_VER_MAJOR), symbols,
                                        SLEY_COUNT(symbols));
    loaded = st == SLEY_OK;
    pthread_mutex_unlock(&lock);
    return st;
}

sley_status cuda_matmul_create(struct sley_gpu_matmul **matmul)
{
    sley_status st = load();
    if (st != SLEY_OK)
        return st;
    struct sley_gpu_matmul *made = calloc(1, sizeof *made);
    if (!made)
        return sley_fail(SLEY_ENOMEM, "cannot allocate %zu bytes for cuBLASLt", sizeof *made);
    cublasStatus_t status = lt.cublasLtCreate(&made->handle);
    if (status != CUBLAS_STATUS_SUCCESS) {
        free(made);
        return sley_fail(SLEY_ESYSTEM, "cannot start cuBLASLt: %s",
                         lt.cublasLtGetStatusName(status));
    }
    *matmul = made;
    return SLEY_OK;
}

void cuda_matmul_destroy(struct sley_gpu_matmul *matmul)
{
    lt.cublasLtDestroy(matmul->handle);
    free(matmul);
}

/* Of every row. No kernel gains from more than 16 bytes, so results do not depend on more. */
static uint32_t alignment_of(const void *data, int64_t pitch_bytes)
{
    uintptr_t bits = (uintptr_t)data | (uintptr_t)pitch_bytes | 16;
    return (uint32_t)(bits & -bits);
}

static struct key key_of(const struct sley_gpu_product *product)
{
    int64_t size = (int64_t)sley_dtype_size(product->dtype);
    return (struct key){product->m,
                        product->n,
                        product->k,
                        product->c_pitch,
                        product->x.pitch,
                        product->weight.pitch,
                        product->scratch.bytes,
                        product->dtype,
                        product->multiprocessors,
                        alignment_of(product->c, product->c_pitch * (int64_t)sizeof(float)),
                        alignment_of(product->x.data, product->x.pitch * size),
                        alignment_of(product->weight.data, product->weight.pitch * size),
                        product->x.by_columns,
                        product->weight.by_columns};
}

/* cuBLASLt goes by columns, so it sees the transpose of a matrix that lies by rows. */
static cublasStatus_t lay_out(cublasLtMatrixLayout_t layout, int dtype, int64_t rows, int64_t cols,
                              int64_t pitch, bool by_columns)
{
    cudaDataType type = dtype == SLEY_F32   ? CUDA_R_32F
                        : dtype == SLEY_F16 ? CUDA_R_16F
                                            : CUDA_R_16BF;
    return lt.cublasLtMatrixLayoutInit_internal(
        layout, sizeof *layout, type, by_columns ? rows : cols, by_columns ? cols : rows, pitch);
}

/* To cuBLASLt the product is c' = weight' . x'. */
static cublasStatus_t describe(struct recipe *recipe, const struct key *key)
{
    const struct {
        cublasLtMatmulDescAttributes_t name;
        int32_t value;
    } attributes[] = {
        {CUBLASLT_MATMUL_DESC_TRANSA, key->weight_by_columns ? CUBLAS_OP_T : CUBLAS_OP_N},
        {CUBLASLT_MATMUL_DESC_TRANSB, key->x_by_columns ? CUBLAS_OP_T : CUBLAS_OP_N},
        {CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET, key->multiprocessors}};
    cublasStatus_t status = lt.cublasLtMatmulDescInit_internal(
        &recipe->operation, sizeof recipe->operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    for (size_t i = 0; !status && i < SLEY_COUNT(attributes); i++)
        status = lt.cublasLtMatmulDescSetAttribute(&recipe->operation, attributes[i].name,
                                                   &attributes[i].value, sizeof(int32_t));
    if (!status)
        status = lay_out(&recipe->weight, key->dtype, key->k, key->n, key->weight_pitch,
                         key->weight_by_columns);
    if (!status)
        status = lay_out(&recipe->x, key->dtype, key->m, key->k, key->x_pitch, key->x_by_columns);
    return status ? status : lay_out(&recipe->c, SLEY_F32, key->m, key->n, key->c_pitch, false);
}

/* The heuristic's first choice, never a timed one, so that the bits are the same on every run. */
static cublasStatus_t choose(const struct sley_gpu_matmul *matmul, struct recipe *recipe,
                             const struct key *key)
{
    const struct {
        cublasLtMatmulPreferenceAttributes_t name;
        uint32_t value;
    } limits[] = {
        {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, key->weight_alignment},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, key->x_alignment},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, key->c_alignment},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, key->c_alignment}};
    cublasLtMatmulPreferenceOpaque_t preference;
    cublasStatus_t status =
        lt.cublasLtMatmulPreferenceInit_internal(&preference, sizeof preference);
    if (!status)
        status = lt.cublasLtMatmulPreferenceSetAttribute(
            &preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &key->scratch_bytes,
            sizeof key->scratch_bytes);
    for (size_t i = 0; !status && i < SLEY_COUNT(limits); i++)
        status = lt.cublasLtMatmulPreferenceSetAttribute(&preference, limits[i].name,
                                                         &limits[i].value, sizeof(uint32_t));
    cublasLtMatmulHeuristicResult_t best = {0};
    int found = 0;
    if (!status)
        status = lt.cublasLtMatmulAlgoGetHeuristic(matmul->handle, &recipe->operation,
                                                   &recipe->weight, &recipe->x, &recipe->c,
                                                   &recipe->c, &preference, 1, &best, &found);
    recipe->algorithm = best.algo;
    return status || found > 0 ? status : CUBLAS_STATUS_NOT_SUPPORTED;
}

static cublasStatus_t find_recipe(struct sley_gpu_matmul *matmul, struct recipe **found,
                                  const struct key *key)
{
    uint64_t words[sizeof *key / sizeof(uint64_t)];
    uint64_t hash = 0;
    memcpy(words, key, sizeof words);
    for (size_t i = 0; i < SLEY_COUNT(words); i++)
        hash = sley_mix(hash, words[i]);
    struct recipe *recipe = *found = &matmul->recipes[hash % RECIPES];
    if (memcmp(&recipe->key, key, sizeof *key) == 0)
        return CUBLAS_STATUS_SUCCESS;
    recipe->key = (struct key){0};
    cublasStatus_t status = describe(recipe, key);
    if (!status)
        status = choose(matmul, recipe, key);
    if (!status)
        recipe->key = *key;
    return status;
}

sley_status cuda_multiply(struct sley_gpu_matmul *matmul, const struct sley_gpu_product *product,
                          void *stream)
{
    const float one = 1;
    const float zero = 0;
    struct key key = key_of(product);
    struct recipe *recipe = NULL;
    cublasStatus_t status = find_recipe(matmul, &recipe, &key);
    if (!status)
        status = lt.cublasLtMatmul(matmul->handle, &recipe->operation, &one, product->weight.data,
                                   &recipe->weight, product->x.data, &recipe->x, &zero, product->c,
                                   &recipe->c, product->c, &recipe->c, &recipe->algorithm,
                                   product->scratch.data, product->scratch.bytes, stream);
    if (!status)
        return SLEY_OK;
    return sley_fail(status == CUBLAS_STATUS_NOT_SUPPORTED ? SLEY_EUNSUPPORTED : SLEY_ESYSTEM,
                     "cuBLASLt cannot multiply %" PRId64 " x %" PRId64 " by %" PRId64 " x %" PRId64
                     " in %s: %s",
                     key.m, key.k, key.k, key.n, sley_dtype_name(product->dtype),
                     lt.cublasLtGetStatusName(status));
}
