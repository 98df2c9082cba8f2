/* The x86 intrinsics: the real ones, or in the tests' build their emulation. */
#ifndef SLEY_KERNEL_X86_H
#define SLEY_KERNEL_X86_H

#ifdef SLEY_EMULATED
#include "kernel/emulation.h"
#else
#include <immintrin.h>
#endif

#endif
