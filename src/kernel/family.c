#include "kernel/family.h"

#include "base/error.h"
#include "base/settings.h"
#include "base/util.h"
#include "kernel/epilogue.h"
#include "kernel/gemm_kernels.h"
#include "kernel/reduce.h"
#include "kernel/token.h"

#include <pthread.h>
#include <string.h>

static bool always(void)
{
    return true;
}

#if defined(__x86_64__) && defined(SLEY_EMULATED)
#define has_avx2 always
#define has_avx512 always
#define has_avx512bf16 always

#elif defined(__x86_64__)
#include <cpuid.h>

static bool has_f16c(void)
{
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}

/* The compiler's runtime reports a vector extension only if XCR0 shows that the system saves its
 * registers. */
static bool has_avx2(void)
{
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c();
}

static bool has_avx512(void)
{
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq");
}

static bool has_avx512bf16(void)
{
    return has_avx512() && __builtin_cpu_supports("avx512bf16") &&
           __builtin_cpu_supports("avx512vnni");
}

#elif defined(__aarch64__)
#include <sys/auxv.h>

/* Newer than some C libraries. */
#ifndef HWCAP2_BF16
#define HWCAP2_BF16 (1 << 14)
#endif

static bool has_neonbf16(void)
{
    return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) && (getauxval(AT_HWCAP2) & HWCAP2_BF16);
}
#endif

static const struct sley_family families[] = {
    {"portable", always, &sley_gemm_portable, &sley_reduce_portable, &sley_epilogue_portable,
     &sley_token_portable},
#ifdef __x86_64__
    {"avx2", has_avx2, &sley_gemm_avx2, &sley_reduce_avx2, &sley_epilogue_avx2, &sley_token_avx2},
    {"avx512", has_avx512, &sley_gemm_avx512, &sley_reduce_avx512, &sley_epilogue_avx512,
     &sley_token_avx512},
    {"avx512bf16", has_avx512bf16, &sley_gemm_avx512bf16, &sley_reduce_avx512,
     &sley_epilogue_avx512, &sley_token_avx512},
#elif defined(__aarch64__)
    {"neon", always, &sley_gemm_neon, &sley_reduce_neon, &sley_epilogue_neon, &sley_token_neon},
    {"neonbf16", has_neonbf16, &sley_gemm_neonbf16, &sley_reduce_neonbf16, &sley_epilogue_neon,
     &sley_token_neon},
#endif
};

const struct sley_family *sley_family_at(int index)
{
    return index >= 0 && (size_t)index < SLEY_COUNT(families) ? &families[index] : NULL;
}

static const struct sley_family *chosen; /* null if SLEY_KERNEL cannot be met */

static void choose(void)
{
    const char *wanted = sley_setting_text(SLEY_SETTING_KERNEL);
    bool any = strcmp(wanted, "auto") == 0;
    for (size_t i = 0; i < SLEY_COUNT(families); i++)
        if ((any || strcmp(wanted, families[i].name) == 0) && families[i].runnable())
            chosen = &families[i];
}

sley_status sley_family_get(const struct sley_family **family)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, choose);
    if (!chosen)
        return sley_fail(SLEY_EUNSUPPORTED,
                         "SLEY_KERNEL is %s, which this CPU cannot run; unset it to get the "
                         "fastest kernels that it can",
                         sley_setting_text(SLEY_SETTING_KERNEL));
    *family = chosen;
    return SLEY_OK;
}

const char *sley_kernel_at(int index, bool *runnable)
{
    const struct sley_family *family = sley_family_at(index);
    if (!family)
        return NULL;
    if (runnable)
        *runnable = family->runnable();
    return family->name;
}

sley_status sley_kernel_name(const char **name)
{
    if (!name)
        return sley_fail_null("name");
    const struct sley_family *family = NULL;
    sley_status st = sley_family_get(&family);
    if (st == SLEY_OK)
        *name = chosen->name;
    return st;
}
