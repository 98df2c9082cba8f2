find_package(PkgConfig REQUIRED)
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

add_library(test_support STATIC support/hosts.c support/peers.c support/ranks.c support/values.c)
target_include_directories(test_support PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(test_support PUBLIC PkgConfig::CMOCKA Threads::Threads m)

add_custom_target(arm_tests)
if(SLEY_BUILD_TOOLS)
  add_dependencies(arm_tests sley_command)
endif()

# sley_test(NAME SOURCES... [LIBS libraries...] [LABELS labels...] [ENV NAME=VALUE...])
# A cmocka program. It links libsley, as users do, unless LIBS says otherwise.
#
# Labels: "slow" leaves a test to `make test-all`; "threads" marks one whose ranks are threads,
# which also runs under ThreadSanitizer; "plain" keeps one out of every sanitizer run; "arm" marks
# one that also runs under qemu-user, in `make test-arm`. Every program gets that label, unless it
# is slow, plain, or "native": it needs more of Linux than the emulator gives.
function(sley_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "LIBS;LABELS;ENV")
  if(NOT arg_LIBS)
    set(arg_LIBS sley)
  endif()
  if(NOT arg_LABELS MATCHES "slow|plain|native")
    list(APPEND arg_LABELS arm)
  endif()
  add_executable(test_${name} ${arg_UNPARSED_ARGUMENTS})
  target_link_libraries(test_${name} PRIVATE test_support ${arg_LIBS})
  sley_test_again(${name} ${name} LABELS ${arg_LABELS} ENV ${arg_ENV})
endfunction()

# sley_test_again(NAME PROGRAM [ARGS ...] [LABELS ...] [ENV ...]): another run of a sley_test.
function(sley_test_again name program)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "ARGS;LABELS;ENV")
  add_test(NAME ${name} COMMAND test_${program} ${arg_ARGS})
  # oneDNN, which keeps fewer promises, has tests of its own.
  set_tests_properties(${name} PROPERTIES LABELS "${arg_LABELS}" TIMEOUT 600 SKIP_RETURN_CODE 77
                       ENVIRONMENT "SLEY_FLIGHT_DIR=off;SLEY_ONEDNN=off;${arg_ENV}")
  if(arm IN_LIST arg_LABELS)
    add_dependencies(arm_tests test_${program})
  endif()
endfunction()

foreach(area base kernel stream comm onesided collective fused moe recovery cuda)
  add_subdirectory(${area})
endforeach()
if(NOT CMAKE_CROSSCOMPILING)
  add_subdirectory(onednn)
endif()
if(SLEY_BUILD_CANN)
  add_subdirectory(cann)
endif()
if(SLEY_BUILD_PYTHON AND SLEY_BUILD_TOOLS)
  add_subdirectory(python)
  add_subdirectory(docs)
endif()
if(SLEY_BUILD_TOOLS AND NOT CMAKE_CROSSCOMPILING)
  add_subdirectory(command)
  add_subdirectory(install)
  add_subdirectory(structure)
endif()
if(SLEY_BUILD_NCCL)
  add_subdirectory(nccl)
endif()
# Last, because it runs the others' programs again.
if(TARGET sley_net_ucx)
  add_subdirectory(network)
endif()
