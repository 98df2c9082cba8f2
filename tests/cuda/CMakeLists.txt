# With the other tests, these run on a stand-in for CUDA. scripts/gpu builds only this folder, with
# neither cmocka nor the stand-in, and runs them on real GPUs.
if(SLEY_BUILD_TESTS)
  sley_test(cuda_absent absent.c ENV SLEY_CUDA_MODULE=no_such_module.so)
endif()
if(NOT TARGET sley_cuda_host OR SLEY_SANITIZE STREQUAL thread)
  return()
endif()
enable_language(CXX)

set(areas facts collectives streams windows gmm faults)
list(TRANSFORM areas APPEND .c OUTPUT_VARIABLE sources)
function(cuda_tests name)
  add_executable(${name} ${ARGN} ${sources} harness.c ../collective/model.c ../support/hosts.c
                 ../support/ranks.c ../support/values.c)
  target_include_directories(${name} PRIVATE bare ..)
  target_link_libraries(${name} PRIVATE sley Threads::Threads m)
endfunction()

if(TARGET sley_cuda)
  sley_nvcc(user_kernels user_kernels.cu -I${PROJECT_SOURCE_DIR}/tests)
  cuda_tests(test_gpu ${user_kernels})
  target_link_libraries(test_gpu PRIVATE sley_cudart)
  set_target_properties(test_gpu PROPERTIES EXPORT_COMPILE_COMMANDS OFF) # linted as test_cuda
  add_dependencies(test_gpu sley_cuda)
  add_subdirectory(${PROJECT_SOURCE_DIR}/bench/cuda bench)
endif()
if(NOT SLEY_BUILD_TESTS)
  return()
endif()

# One library answers to the names of the driver, NVML and cuBLASLt, in a folder of its own. Its
# fibers change stacks behind the sanitizers' backs.
set(folder ${CMAKE_CURRENT_BINARY_DIR}/standin)
add_library(cuda_standin SHARED standin/blas.c standin/devices.c standin/grid.c standin/memory.c
            standin/streams.c ../support/values.c)
target_include_directories(cuda_standin PRIVATE .. ${PROJECT_SOURCE_DIR}/include)
target_include_directories(cuda_standin SYSTEM PUBLIC ${SLEY_CUDA_INCLUDE})
target_compile_options(cuda_standin PRIVATE -fno-sanitize=all -fcf-protection=none)
target_link_libraries(cuda_standin PRIVATE sley Threads::Threads m)
set_target_properties(cuda_standin PROPERTIES OUTPUT_NAME cuda SOVERSION 1 C_VISIBILITY_PRESET default
                                              LIBRARY_OUTPUT_DIRECTORY ${folder})
file(STRINGS ${SLEY_CUDA_INCLUDE}/cublas_api.h major REGEX "^#define CUBLAS_VER_MAJOR")
string(REGEX MATCH "[0-9]+$" major "${major}")
file(MAKE_DIRECTORY ${folder})
foreach(alias libnvidia-ml.so.1 libcublasLt.so.${major})
  file(CREATE_LINK libcuda.so.1 ${folder}/${alias} SYMBOLIC)
endforeach()

# The kernels' own source, as plain C++.
set(kernels ${PROJECT_SOURCE_DIR}/src/cuda/kernels.cu)
set_source_files_properties(${kernels} user_kernels.cu PROPERTIES LANGUAGE CXX COMPILE_OPTIONS
  "-std=c++17;-O1;-fno-sanitize=all;-include;${CMAKE_CURRENT_SOURCE_DIR}/standin/grid.h")
add_library(sley_cuda_standin MODULE ${kernels})
target_link_libraries(sley_cuda_standin PRIVATE sley_cuda_host cuda_standin)
set_target_properties(sley_cuda_standin PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder})

cuda_tests(test_cuda user_kernels.cu)
target_compile_definitions(test_cuda PRIVATE STANDIN)
target_link_libraries(test_cuda PRIVATE cuda_standin)
add_dependencies(test_cuda sley_cuda_standin)

set(standin LD_LIBRARY_PATH=${folder} SLEY_CUDA_MODULE=${folder}/libsley_cuda_standin.so)
foreach(area IN LISTS areas)
  sley_test_again(cuda_${area} cuda ARGS ${area} ENV ${standin})
endforeach()
sley_test_again(cuda_full_blocks cuda ARGS collectives gmm LABELS slow
                ENV ${standin} STANDIN_BLOCK_THREADS=1024)
if(TARGET sley_net_ucx)
  sley_test_again(cuda_hosts cuda ARGS collectives streams gmm LABELS slow
                  ENV ${standin} SLEY_HOSTS=0,1,1)
endif()
