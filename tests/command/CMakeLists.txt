# The command is tested from outside, by pytest, with the packages of tests/requirements.txt.

find_package(Python3 REQUIRED COMPONENTS Interpreter)

add_executable(mutate_formats mutate.c fuzz_formats.c)
target_link_libraries(mutate_formats PRIVATE sley_formats)

add_executable(join_job join_job.c)
target_link_libraries(join_job PRIVATE sley)

add_executable(trouble trouble.c)
target_link_libraries(trouble PRIVATE sley)

add_library(wrong_result MODULE wrong_result.c)
target_include_directories(wrong_result PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(wrong_result PRIVATE ${CMAKE_DL_LIBS})

# command_test(NAME FILES... [LABELS labels...])
function(command_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "LABELS")
  add_test(NAME command_${name}
           COMMAND Python3::Interpreter -B -m pytest -q -rs -p no:cacheprovider
                   ${arg_UNPARSED_ARGUMENTS}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set(environment
      COMMAND_UNDER_TEST=$<TARGET_FILE:sley_command>
      JOIN_JOB=$<TARGET_FILE:join_job>
      TROUBLE=$<TARGET_FILE:trouble>
      HAS_NETWORK=$<$<TARGET_EXISTS:sley_net_ucx>:1>
      MUTATE_FORMATS=$<TARGET_FILE:mutate_formats>
      WRONG_RESULT_LIBRARY=$<TARGET_FILE:wrong_result>
      "FORMAT_SOURCES=$<JOIN:$<TARGET_PROPERTY:sley_formats,SOURCES>,:>"
      OPENBLAS_NUM_THREADS=1)
  # The summary starts with the skipped tests only when none ran.
  set_tests_properties(command_${name} PROPERTIES LABELS "${arg_LABELS}" TIMEOUT 1200
                       ENVIRONMENT "${environment}" SKIP_REGULAR_EXPRESSION "\n[0-9]+ skipped")
endfunction()

command_test(collectives test_collectives.py)
command_test(run test_run.py)
command_test(moe test_moe.py)
command_test(watch test_watch.py)
command_test(gmm test_gmm.py test_files.py test_output.py test_tools.py test_fuzz.py::test_mutations)
command_test(weights test_weights.py)
command_test(libfuzzer test_fuzz.py::test_libfuzzer LABELS slow plain)
command_test(gpt2 test_gpt2.py LABELS slow plain)
command_test(full_size test_full_size.py LABELS slow plain)
