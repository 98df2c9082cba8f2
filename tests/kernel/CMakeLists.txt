sley_test(convert convert.c)
sley_test(reduce reduce.c LIBS sley_internal)
sley_test(reduce_emulated reduce.c LIBS sley_emulated)

sley_test(gemm gemm.c gemm_problem.c LIBS sley_internal)
sley_test(gemm_emulated gemm.c gemm_problem.c LIBS sley_emulated)

sley_test(epilogue epilogue.c LIBS sley_internal)
sley_test(epilogue_emulated epilogue.c LIBS sley_emulated)

sley_test(family family.c)
foreach(family portable avx2 avx512 avx512bf16)
  sley_test_again(family_${family} family ENV SLEY_KERNEL=${family})
endforeach()

sley_test(token token.c LIBS sley_internal)
sley_test(token_emulated token.c LIBS sley_emulated)
