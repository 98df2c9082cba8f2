set(SLEY_TEST_ONEDNN ${PROJECT_SOURCE_DIR}/build/onednn/lib/libdnnl.so.3
    CACHE FILEPATH "The oneDNN 3 for tests, which are skipped while it is missing")

foreach(name gemm choice)
  add_executable(test_onednn_${name} ${name}.c spy.c ../kernel/gemm_problem.c)
  target_link_libraries(test_onednn_${name} PRIVATE test_support sley_internal)
  target_link_options(test_onednn_${name} PRIVATE -Wl,--wrap=sley_module_symbol)
endforeach()
add_executable(test_onednn_bits bits.c)
target_link_libraries(test_onednn_bits PRIVATE test_support sley)

# onednn_test(NAME PROGRAM [ARGS ...] [ENV ...]): a test program, run with oneDNN forced.
function(onednn_test name program)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "ARGS;ENV")
  add_test(NAME onednn_${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/forced ${SLEY_TEST_ONEDNN}
                                       $<TARGET_FILE:test_${program}> ${arg_ARGS})
  set_tests_properties(onednn_${name} PROPERTIES LABELS slow TIMEOUT 600 SKIP_RETURN_CODE 77
                                                 ENVIRONMENT "SLEY_FLIGHT_DIR=off;${arg_ENV}")
endfunction()

onednn_test(gemm onednn_gemm)
onednn_test(amx_bf16 onednn_gemm ARGS bf16)
onednn_test(amx_fp16 onednn_gemm ARGS fp16)
onednn_test(choice onednn_choice)
onednn_test(bits onednn_bits ENV ONEDNN_VERBOSE=1)
onednn_test(gmm_property gmm_property ENV ONEDNN_VERBOSE=1)
onednn_test(fused_property fused_property ENV ONEDNN_VERBOSE=1)
