/* Who computes a tile. */
#include "kernel/gemm.h"

#include "kernel/gemm_nest.h"

size_t sley_gemm_scratch_bytes(const struct sley_family *family)
{
    (void)family;
    return sley_nest_scratch_bytes();
}

void sley_gemm_run(const struct sley_family *family, const struct sley_gemm_tile *tile,
                   void *scratch)
{
    sley_nest_run(family, tile, scratch);
}

size_t sley_gemm_packed_bytes(const struct sley_family *family,
                              const struct sley_gemm_weights *weights)
{
    return sley_nest_packed_bytes(family, weights);
}

void sley_gemm_pack(const struct sley_family *family, void *dst,
                    const struct sley_gemm_weights *weights)
{
    sley_nest_pack(family, dst, weights);
}
