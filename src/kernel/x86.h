/* The x86 intrinsics: the real ones, or in the tests' build their emulation. */
#ifndef SLEY_KERNEL_X86_H
#define SLEY_KERNEL_X86_H

#ifdef SLEY_EMULATED
#include "kernel/emulation.h"
#define PIN(sum) (void)0
#else
#include <immintrin.h>
/* Has a sum made here and now. A compiler would put the additions off, and then spill. */
#define PIN(sum) __asm__ volatile("" : : "v"(sum))
#endif

#endif
