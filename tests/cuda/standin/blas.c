/* cuBLASLt, by its documented meaning: D = op(A) . op(B), on matrices that lie by columns. */
#include "inside.h"
#include "support/values.h"

#include <cublasLt.h>
#include <stdlib.h>
#include <string.h>

#define ALIGNMENTS 4 /* of A, B, C and D */

/* These lie in the opaque structs. */
struct layout {
    cudaDataType type;
    uint64_t rows, cols;
    int64_t pitch;
};

struct operation {
    int32_t transposed[2];
};

struct preference {
    uint64_t scratch_bytes;
    uint32_t reductions, alignments[ALIGNMENTS];
};

struct product {
    struct layout a, b, d;
    struct operation operation;
    const void *a_data, *b_data;
    float *d_data;
};

static struct layout layout_of(cublasLtMatrixLayout_t opaque)
{
    struct layout layout;
    memcpy(&layout, opaque, sizeof layout);
    return layout;
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle)
{
    int *device = allocate(sizeof *device);
    *device = current_device();
    *handle = (cublasLtHandle_t)device;
    return forbid_in_capture() == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_ALLOC_FAILED;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle)
{
    synchronize(current_device());
    free(handle);
    return CUBLAS_STATUS_SUCCESS;
}

const char *cublasLtGetStatusName(cublasStatus_t status)
{
    return status == CUBLAS_STATUS_SUCCESS ? "success" : "the stand-in refuses";
}

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t opaque, size_t size,
                                                 cudaDataType type, uint64_t rows, uint64_t cols,
                                                 int64_t pitch)
{
    REQUIRE(size == sizeof *opaque && rows > 0 && cols > 0 && pitch >= (int64_t)rows,
            "a bad layout");
    memcpy(opaque, &(struct layout){type, rows, cols, pitch}, sizeof(struct layout));
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t opaque, size_t size,
                                               cublasComputeType_t compute, cudaDataType_t scale)
{
    REQUIRE(size == sizeof *opaque && compute == CUBLAS_COMPUTE_32F && scale == CUDA_R_32F,
            "a product is not in fp32");
    memset(opaque, 0, size);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t opaque,
                                              cublasLtMatmulDescAttributes_t name,
                                              const void *value, size_t size)
{
    REQUIRE(size == sizeof(int32_t), "an attribute has the wrong size");
    if (name == CUBLASLT_MATMUL_DESC_TRANSA || name == CUBLASLT_MATMUL_DESC_TRANSB)
        memcpy((char *)opaque + (name == CUBLASLT_MATMUL_DESC_TRANSB) * size, value, size);
    else
        REQUIRE(name == CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET && *(const int32_t *)value >= 0,
                "a bad attribute");
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t opaque, size_t size)
{
    REQUIRE(size == sizeof *opaque, "a bad preference");
    memcpy(opaque, &(struct preference){0, CUBLASLT_REDUCTION_SCHEME_MASK, {256, 256, 256, 256}},
           sizeof(struct preference));
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t opaque,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    const void *value, size_t size)
{
    unsigned matrix = name - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
    size_t offset = offsetof(struct preference, scratch_bytes);
    if (name == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
        offset = offsetof(struct preference, reductions);
    else if (matrix < ALIGNMENTS)
        offset = offsetof(struct preference, alignments) + matrix * sizeof(uint32_t);
    else
        REQUIRE(name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, "a bad preference");
    REQUIRE(size == (offset == 0 ? 8 : 4), "a preference has the wrong size");
    memcpy((char *)opaque + offset, value, size);
    return CUBLAS_STATUS_SUCCESS;
}

/* The algorithm needs all that the preference allows it. */
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t how,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[], int *found)
{
    REQUIRE(handle && how && c == d && wanted > 0 && layout_of(a).type == layout_of(b).type &&
                layout_of(d).type == CUDA_R_32F,
            "a product has bad types");
    memcpy(&results->algo, preference, sizeof(struct preference));
    *found = 1;
    return CUBLAS_STATUS_SUCCESS;
}

static sley_dtype dtype_of(const struct layout *layout)
{
    return layout->type == CUDA_R_32F   ? SLEY_F32
           : layout->type == CUDA_R_16F ? SLEY_F16
                                        : SLEY_BF16;
}

static size_t size_of(const struct layout *layout)
{
    return layout->type == CUDA_R_32F ? 4 : 2;
}

static void *whole(int device, const struct layout *layout, const void *data)
{
    return resolve(device, data,
                   ((layout->cols - 1) * layout->pitch + layout->rows) * size_of(layout));
}

/* Dense, by columns or else by rows. */
static float *widen(int device, const struct layout *layout, const void *data, bool by_columns)
{
    float *values = allocate(layout->rows * layout->cols * sizeof *values);
    data = whole(device, layout, data);
    for (uint64_t col = 0; col < layout->cols; col++) {
        for (uint64_t row = 0; row < layout->rows; row++)
            values[by_columns ? col * layout->rows + row : row * layout->cols + col] =
                (float)load_real(data, dtype_of(layout), (int64_t)(col * layout->pitch + row));
    }
    return values;
}

static void run_product(int device, const void *data)
{
    const struct product *product = data;
    const int32_t *transposed = product->operation.transposed;
    uint64_t depth = transposed[0] ? product->a.rows : product->a.cols;
    float *a = widen(device, &product->a, product->a_data, transposed[0]);
    float *b = widen(device, &product->b, product->b_data, !transposed[1]);
    float *d = whole(device, &product->d, product->d_data);
    for (uint64_t col = 0; col < product->d.cols; col++) {
        for (uint64_t row = 0; row < product->d.rows; row++) {
            float sum = 0;
            for (uint64_t k = 0; k < depth; k++)
                sum += a[row * depth + k] * b[col * depth + k];
            d[col * product->d.pitch + row] = sum;
        }
    }
    free(a);
    free(b);
}

static bool is_aligned(const struct layout *layout, const void *data, uint32_t alignment)
{
    return ((uintptr_t)data | layout->pitch * size_of(layout)) % alignment == 0;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t how, const void *alpha,
                              const void *a, cublasLtMatrixLayout_t a_layout, const void *b,
                              cublasLtMatrixLayout_t b_layout, const void *beta, const void *c,
                              cublasLtMatrixLayout_t c_layout, void *d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t *algorithm, void *scratch,
                              size_t scratch_bytes, cudaStream_t stream)
{
    static bool loaded[STANDIN_DEVICES][8]; /* a kernel for each of several sorts of shape */
    struct product p = {
        layout_of(a_layout), layout_of(b_layout), layout_of(d_layout), {{0}}, a, b, d};
    struct preference needs;
    memcpy(&p.operation, how, sizeof p.operation);
    memcpy(&needs, algorithm, sizeof needs);
    bool a_turned = p.operation.transposed[0];
    bool b_turned = p.operation.transposed[1];
    REQUIRE(*(int *)handle == current_device(), "cuBLASLt's handle is another GPU's");
    REQUIRE(*(const float *)alpha == 1 && *(const float *)beta == 0 && c == d &&
                c_layout == d_layout,
            "only plain products are known");
    REQUIRE((a_turned ? p.a.cols : p.a.rows) == p.d.rows &&
                (b_turned ? p.b.rows : p.b.cols) == p.d.cols &&
                (a_turned ? p.a.rows : p.a.cols) == (b_turned ? p.b.cols : p.b.rows),
            "a product's shapes disagree");
    REQUIRE(is_aligned(&p.a, a, needs.alignments[0]) && is_aligned(&p.b, b, needs.alignments[1]) &&
                is_aligned(&p.d, d, needs.alignments[3]) && (uintptr_t)scratch % 256 == 0 &&
                scratch_bytes >= needs.scratch_bytes,
            "a product lacks what its algorithm needs");
    REQUIRE(!(needs.reductions & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE),
            "a product's order of sums may vary");
    resolve(current_device(), scratch, scratch_bytes);
    load_lazily(&loaded[current_device()][(p.a.rows + p.b.cols) % 8], stream);
    return enqueue(stream, run_product, &p, sizeof p) == cudaSuccess
               ? CUBLAS_STATUS_SUCCESS
               : CUBLAS_STATUS_EXECUTION_FAILED;
}
