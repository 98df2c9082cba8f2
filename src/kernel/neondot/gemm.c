/* int4 through SDOT, for both NEON families. */
#define WITH_SDOT
#include "kernel/neon/gemm_vector.h"

#include "kernel/gemm_formats.h"

void sley_neondot_panel_int4(struct sley_strip *strip)
{
    panel_int4(strip);
}
