/* SIMDe under the intrinsics' own names, and those that it lacks, as Intel's manual defines them.
 */
#ifndef TEST_KERNEL_EMULATION_H
#define TEST_KERNEL_EMULATION_H

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>
#include <simde/x86/fma.h>

#endif
