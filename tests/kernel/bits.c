/* The epilogues give the same bits on every architecture. Their other test compares the families of
 * one CPU; this one compares each with digests that were recorded on x86-64. */
#include "base/util.h"
#include "kernel/epilogue.h"
#include "kernel/family.h"
#include "support/ranks.h"
#include "support/values.h"

#include <string.h>

#define COUNT 4096

static uint64_t digest_of(uint64_t digest, const void *data, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        digest = sley_mix(digest, ((const uint8_t *)data)[i]);
    return digest;
}

static void fill(void *row, sley_dtype dtype, double scale, uint64_t *random)
{
    for (int64_t i = 0; i < COUNT; i++)
        store_real(row, dtype, i, random_real(random) * scale);
}

/* Random bits have every exponent, and NaNs with payloads. */
static uint64_t digest_swiglu(const struct sley_epilogue_kernels *kernels)
{
    static float gate[COUNT], up[COUNT];
    uint64_t random = 1;
    fill(gate, SLEY_F32, 20, &random);
    fill(up, SLEY_F32, 3, &random);
    for (size_t i = 0; i < COUNT; i += 2)
        memcpy(&gate[i], &(uint32_t){(uint32_t)random_bits(&random)}, sizeof *gate);
    kernels->swiglu(gate, up, COUNT);
    return digest_of(0, gate, sizeof gate);
}

static uint64_t digest_norms(const struct sley_epilogue_kernels *kernels)
{
    static const sley_dtype dtypes[] = {SLEY_BF16, SLEY_F16, SLEY_F32};
    static const double scales[] = {3, 0x1p-16, 0x1p-127}; /* the last two make subnormals */
    static float rows[3][COUNT];
    uint64_t random = 1, digest = 0;
    for (size_t trial = 0; trial < 9; trial++) {
        struct sley_norm_row row = {.y = rows[0],
                                    .x = rows[0],
                                    .dtype = dtypes[trial % 3],
                                    .residual_out = rows[1],
                                    .residual = rows[1],
                                    .weight = rows[2],
                                    .weight_offset = 1,
                                    .epsilon = 1e-6,
                                    .count = COUNT - trial};
        for (size_t i = 0; i < 3; i++)
            fill(rows[i], row.dtype, scales[trial / 3], &random);
        kernels->norm(&row);
        for (size_t i = 0; i < 2; i++)
            digest = digest_of(digest, rows[i], row.count * sley_dtype_size(row.dtype));
    }
    return digest;
}

static void every_family_gives_the_recorded_bits(void **state)
{
    (void)state;
    const struct sley_family *family;
    for (int i = 0; (family = sley_family_at(i)); i++) {
        if (!family->runnable())
            continue;
        assert_int_equal(digest_swiglu(family->epilogue), UINT64_C(0x68f9de6711fee65));
        assert_int_equal(digest_norms(family->epilogue), UINT64_C(0xfc35bda8e3d87bfe));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_family_gives_the_recorded_bits)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
