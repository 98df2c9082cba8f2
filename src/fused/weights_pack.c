/* The public calls on packed weights. */
#include "base/error.h"
#include "base/fpmode.h"
#include "base/memory.h"
#include "base/tensor.h"
#include "fused/weights.h"
#include "fused/weights_request.h"
#include "kernel/gemm_nest.h"
#include "kernel/lossless.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Unasked, lossless weights must save 3 bits in 16. More escapes cost more time than they save. */
#define AUTO_BITS 13

static int matrices_of(const sley_weights *packed)
{
    return packed->gated ? 2 * packed->groups : packed->groups;
}

/* Matrix `index` as it will be packed, but for its memory. Plain stands in for lossless. */
static struct sley_gemm_weights describe(const struct sley_packing *request, int index)
{
    struct sley_gemm_weights matrix = sley_packing_source(request, index).values;
    matrix.packed = true;
    matrix.dtype = request->dtype;
    matrix.format = request->block ? request->options.format : SLEY_WEIGHTS_PLAIN;
    matrix.block = request->block ? sley_stored_block(request->block) : 0;
    return matrix;
}

/* Pack it without loss if that is wanted and saves enough of `plain_bytes`; else return 0. */
static size_t try_lossless(const struct sley_packing *request, const struct sley_family *family,
                           void *dst, size_t plain_bytes, const struct sley_gemm_weights *values)
{
    if (request->options.format == SLEY_WEIGHTS_LOSSLESS)
        return sley_lossless_pack(family->gemm, dst, plain_bytes, values);
    if (request->options.format == SLEY_WEIGHTS_AUTO && values->dtype == SLEY_BF16 &&
        family->gemm->lossless_wins && !sley_gemm_prefers_plain(values->dtype))
        return sley_lossless_pack(family->gemm, dst, plain_bytes / 16 * AUTO_BITS, values);
    return 0;
}

/* Put matrix `index` after those that are packed. */
static sley_status pack_matrix(sley_weights *packed, const struct sley_packing *request, int index)
{
    struct sley_gemm_weights *matrix = &packed->group[index];
    const struct sley_quantise_source source = sley_packing_source(request, index);
    const size_t bytes = sley_gemm_packed_bytes(matrix);
    char *dst = (char *)packed->arena + packed->bytes;
    matrix->data = dst;
    if (bytes == 0)
        return SLEY_OK;
    if (sley_is_quantised(matrix)) {
        char name[64];
        sley_packing_name(request, index, name, sizeof name);
        packed->bytes += bytes;
        return sley_quantise(packed->family->gemm, matrix, &source, name);
    }
    const size_t coded = try_lossless(request, packed->family, dst, bytes, &source.values);
    if (coded > 0)
        packed->format = matrix->format = SLEY_WEIGHTS_LOSSLESS;
    else
        sley_gemm_pack(packed->family, dst, &source.values);
    packed->bytes += coded > 0 ? coded : bytes;
    return SLEY_OK;
}

static sley_status pack_matrices(sley_weights *packed, const struct sley_packing *request)
{
    size_t room = 0;
    for (int i = 0; i < matrices_of(packed); i++) {
        packed->group[i] = describe(request, i);
        room += sley_gemm_packed_bytes(&packed->group[i]);
    }
    packed->format = packed->group[0].format;
    packed->arena = sley_pages_alloc(room, "packed weights");
    if (!packed->arena)
        return SLEY_ENOMEM;
    sley_status st = SLEY_OK;
    const sley_fpmode mode = sley_fpmode_enter();
    for (int i = 0; st == SLEY_OK && i < matrices_of(packed); i++)
        st = pack_matrix(packed, request, i);
    sley_fpmode_leave(mode);
    sley_pages_trim(packed->arena, room, packed->bytes);
    return st;
}

sley_status sley_weights_pack(sley_weights **out, const sley_tensor *weight, int groups,
                              const sley_weights_options *given)
{
    if (!out)
        return sley_fail_null("packed");
    struct sley_packing request;
    const struct sley_family *family = NULL;
    sley_status st = sley_packing_read(&request, weight, groups, given);
    if (st == SLEY_OK)
        st = sley_family_get(&family);
    if (st != SLEY_OK)
        return st;
    sley_weights *packed = sley_alloc(
        sizeof *packed + (1 + request.gated) * groups * sizeof packed->group[0], "packed weights");
    if (!packed)
        return SLEY_ENOMEM;
    packed->family = family;
    packed->groups = groups;
    packed->gated = request.gated;
    st = pack_matrices(packed, &request);
    if (st == SLEY_OK)
        *out = packed;
    else
        sley_weights_destroy(packed);
    return st;
}

void sley_weights_destroy(sley_weights *packed)
{
    if (!packed)
        return;
    sley_pages_free(packed->arena, packed->bytes);
    free(packed);
}

size_t sley_weights_bytes(const sley_weights *packed)
{
    return packed ? packed->bytes : 0;
}

sley_weights_format sley_weights_format_of(const sley_weights *packed)
{
    return packed ? packed->format : SLEY_WEIGHTS_AUTO;
}

static void unpack_matrix(const sley_weights *packed, int index, sley_tensor dst)
{
    const struct sley_gemm_weights *matrix = &packed->group[index];
    for (int64_t col = 0; col < matrix->n && matrix->k > 0; col += SLEY_GEMM_COLUMN_UNIT) {
        for (int64_t k = 0; k < matrix->k; k++) {
            float values[SLEY_GEMM_COLUMN_UNIT];
            sley_nest_unpack(packed->family, values, matrix, k, col);
            for (int64_t j = 0; j < sley_min(SLEY_GEMM_COLUMN_UNIT, matrix->n - col); j++)
                memcpy((char *)dst.data +
                           (k * dst.stride[0] + (col + j) * dst.stride[1]) * (int64_t)sizeof(float),
                       &values[j], sizeof(float));
        }
    }
}

sley_status sley_weights_unpack(const sley_weights *packed, const sley_tensor *dst, int group)
{
    if (!packed)
        return sley_fail_null("packed");
    if (group < 0 || group >= packed->groups)
        return sley_fail(SLEY_EINVAL, "group is %d; it must be from 0 to %d", group,
                         packed->groups - 1);
    sley_status st = sley_tensor_check(dst, "dst", -1);
    if (st != SLEY_OK)
        return st;
    const int64_t k = packed->group[group].k, n = (1 + packed->gated) * packed->group[group].n;
    if (dst->dtype != SLEY_F32 || dst->ndim != 2 || dst->shape[0] != k || dst->shape[1] != n)
        return sley_fail(SLEY_EINVAL, "dst must be [%" PRId64 ",%" PRId64 "] of fp32", k, n);
    if (!sley_tensor_distinct(dst))
        return sley_fail(SLEY_EINVAL, "dst has strides that make its elements overlap");
    const sley_fpmode mode = sley_fpmode_enter();
    unpack_matrix(packed, group, *dst);
    if (packed->gated)
        unpack_matrix(packed, packed->groups + group, sley_view_half(dst, true));
    sley_fpmode_leave(mode);
    return SLEY_OK;
}
