/* The default floating-point mode: round to nearest even, subnormals kept, no traps. Arithmetic
 * runs between enter and leave, so that the bits do not depend on the caller's mode. */
#ifndef SLEY_BASE_FPMODE_H
#define SLEY_BASE_FPMODE_H

#if defined(__x86_64__)
#include <xmmintrin.h>

typedef unsigned sley_fpmode;

#define SLEY_MXCSR_DEFAULT 0x1f80U
#define SLEY_MXCSR_FLAGS 0x3fU

/* Writing the register is slow, and the caller's mode is nearly always the default. */
static inline sley_fpmode sley_fpmode_enter(void)
{
    sley_fpmode saved = _mm_getcsr();
    if ((saved & ~SLEY_MXCSR_FLAGS) != SLEY_MXCSR_DEFAULT)
        _mm_setcsr(SLEY_MXCSR_DEFAULT);
    return saved;
}

static inline void sley_fpmode_leave(sley_fpmode saved)
{
    if ((saved & ~SLEY_MXCSR_FLAGS) != SLEY_MXCSR_DEFAULT)
        _mm_setcsr(saved);
}

#elif defined(__aarch64__)

typedef unsigned long sley_fpmode;

/* The default is 0. fesetenv() would keep the bits that it does not know, and one of them changes
 * how BFDOT rounds. */
static inline sley_fpmode sley_fpmode_enter(void)
{
    sley_fpmode saved;
    __asm__ volatile("mrs %0, fpcr" : "=r"(saved));
    if (saved != 0)
        __asm__ volatile("msr fpcr, xzr" ::: "memory");
    return saved;
}

static inline void sley_fpmode_leave(sley_fpmode saved)
{
    if (saved != 0)
        __asm__ volatile("msr fpcr, %0" : : "r"(saved) : "memory");
}

#else
#include <fenv.h>

typedef fenv_t sley_fpmode;

static inline sley_fpmode sley_fpmode_enter(void)
{
    sley_fpmode saved;
    fegetenv(&saved);
    fesetenv(FE_DFL_ENV);
    return saved;
}

static inline void sley_fpmode_leave(sley_fpmode saved)
{
    fesetenv(&saved);
}

#endif
#endif
