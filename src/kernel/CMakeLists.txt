# Only the files in an instruction set's folder are compiled with its flags.

set(common_sources
    bypass.c
    convert.c
    family.c
    gemm.c
    gemm_nest.c
    gemm_pack.c
    gemm_plan.c
    gemm_stage.c
    gemm_unpack.c
    lossless.c
    onednn/block.c
    onednn/library.c
    onednn/onednn.c
    onednn/tile.c
    onednn/trial.c
    portable/gemm.c
    portable/reduce.c
    prefetch.c
    quantise.c
    reduce.c
    reduce_staged.c
)
set(avx2_sources
    avx2/gemm.c
    avx2/reduce.c
)
set(avx512_sources
    avx512/gemm.c
    avx512/reduce.c
)
set(avx512bf16_sources
    avx512bf16/gemm.c
)
set(neon_sources
    neon/gemm.c
    neon/reduce.c
)
set(neondot_sources
    neondot/gemm.c
)
set(neonbf16_sources
    neonbf16/gemm.c
    neonbf16/reduce.c
)

# A CPU with AVX2 that lacks PREFETCHW runs it as a no-op.
set(avx2_flags -mavx2 -mfma -mf16c -mprfchw)
set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512vl -mavx512dq)
set(avx512bf16_flags ${avx512_flags} -mavx512bf16 -mavx512vnni)
# GCC's first scheduling pass, for cores that run in order, hoists loads until the sums spill.
set(neon_flags $<$<C_COMPILER_ID:GNU>:-fno-schedule-insns>)
set(neondot_flags ${neon_flags} -march=armv8.2-a+dotprod)
set(neonbf16_flags ${neon_flags} -march=armv8.2-a+dotprod+bf16)

set(instruction_sets "")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  set(instruction_sets avx2 avx512 avx512bf16)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  set(instruction_sets neon neondot neonbf16)
endif()

if(SLEY_SANITIZE)
  add_compile_definitions(SLEY_SANITIZED)
endif()

sley_objects(sley_kernel ${common_sources})
set(vector_sources "")
foreach(isa IN LISTS instruction_sets)
  if(${isa}_sources)
    sley_objects(sley_kernel_${isa} ${${isa}_sources})
    target_compile_options(sley_kernel_${isa} PRIVATE ${${isa}_flags})
    list(APPEND vector_sources ${${isa}_sources})
  endif()
endforeach()

# For tests, in place of sley_internal: this layer and the one below, with SIMDe standing in for
# the vector instructions, so that every x86 family runs on any x86 CPU.
if(SLEY_BUILD_TESTS AND avx2 IN_LIST instruction_sets)
  add_library(sley_emulated STATIC EXCLUDE_FROM_ALL ${common_sources} ${vector_sources}
                            $<TARGET_OBJECTS:sley_base>)
  target_compile_definitions(sley_emulated PUBLIC SLEY_EMULATED)
  target_compile_options(sley_emulated PRIVATE -O1 -Wno-psabi)
  target_include_directories(sley_emulated PUBLIC ${PROJECT_SOURCE_DIR}/include ..
                                           PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(sley_emulated PUBLIC Threads::Threads m)
endif()
