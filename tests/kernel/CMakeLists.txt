# kernel_test(NAME SOURCES...): a test of every family that the CPU runs, and on x86 of the others.
function(kernel_test name)
  sley_test(${name} ${ARGN} LIBS sley_internal)
  if(TARGET sley_emulated)
    sley_test(${name}_emulated ${ARGN} LIBS sley_emulated)
  endif()
endfunction()

kernel_test(reduce reduce.c)
kernel_test(gemm gemm.c gemm_problem.c)
kernel_test(formats formats.c gemm_problem.c)
kernel_test(epilogue epilogue.c)
kernel_test(token token.c)
sley_test(kernel_bits bits.c LIBS sley_internal)
sley_test(convert convert.c)

# A family of another architecture must be refused.
sley_test(family family.c)
foreach(family portable avx2 avx512 avx512bf16 neon neonbf16)
  sley_test_again(family_${family} family LABELS arm ENV SLEY_KERNEL=${family})
endforeach()

# qemu's own choice of CPU has every extension. The Cortex-A72 has none.
if(CMAKE_CROSSCOMPILING_EMULATOR MATCHES qemu-aarch64)
  set(old QEMU_CPU=cortex-a72)
  sley_test_again(family_with_bf16 family ARGS neonbf16 LABELS arm)
  sley_test_again(family_without_bf16 family ARGS neon LABELS arm ENV QEMU_CPU=neoverse-n1)
  sley_test_again(family_missing_bf16 family ARGS none LABELS arm ENV ${old} SLEY_KERNEL=neonbf16)
  sley_test_again(convert_without_bf16 convert LABELS arm ENV ${old})
endif()
