add_executable(bench_gemm EXCLUDE_FROM_ALL gemm.c)
target_link_libraries(bench_gemm PRIVATE sley_internal)
