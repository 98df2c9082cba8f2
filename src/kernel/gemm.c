/* Who computes a tile. */
#include "kernel/gemm.h"

#include "base/util.h"
#include "kernel/gemm_nest.h"
#include "kernel/onednn/onednn.h"

sley_status sley_gemm_check(void)
{
    return sley_onednn_check();
}

bool sley_gemm_prefers_plain(sley_dtype dtype)
{
    return sley_onednn_takes(dtype);
}

size_t sley_gemm_scratch_bytes(void)
{
    return sley_max((int64_t)sley_nest_scratch_bytes(), (int64_t)sley_onednn_scratch_bytes());
}

void sley_gemm_run(const struct sley_family *family, const struct sley_gemm_tile *tile,
                   void *scratch)
{
    if (!sley_onednn_run(family, tile, scratch))
        sley_nest_run(family, tile, scratch);
}
