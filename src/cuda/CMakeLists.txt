# The GPU back end. libsley looks for it in sley/ beside itself.
set(SLEY_CUDA_ARCHITECTURES "80;90" CACHE STRING
    "Compute capabilities to compile for; later GPUs compile the last one's PTX when they load it")

# nvcc is run directly: enabling CUDA as a language would slow every configuration, and would hand it
# the C compiler's flags.
find_program(SLEY_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
if(SLEY_NVCC)
  get_filename_component(nvcc ${SLEY_NVCC} REALPATH)
  get_filename_component(bin ${nvcc} DIRECTORY)
  set(roots ${bin}/.. ${bin}/../targets/${CMAKE_SYSTEM_PROCESSOR}-linux ${bin}/../targets/sbsa-linux)
  find_path(SLEY_CUDA_INCLUDE cublasLt.h HINTS ${roots} PATH_SUFFIXES include)
  find_library(SLEY_CUDART cudart_static HINTS ${roots} PATH_SUFFIXES lib64 lib)
endif()
if(SLEY_CUDA_INCLUDE)
  file(STRINGS ${SLEY_CUDA_INCLUDE}/cuda_runtime_api.h runtime_version REGEX "^#define +CUDART_VERSION")
  string(REGEX MATCH "[0-9]+$" runtime_version "${runtime_version}")
endif()
if(NOT SLEY_NVCC OR NOT SLEY_CUDART OR NOT runtime_version GREATER_EQUAL 12020)
  message(STATUS "CUDA 12.2 or later, with cuBLASLt, was not found, so there will be no GPU back end")
  return()
endif()

# The host's half, which the tests also link with their stand-in for a GPU.
add_library(sley_cuda_host OBJECT devices.c matmul.c runtime.c)
target_include_directories(sley_cuda_host PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_include_directories(sley_cuda_host SYSTEM PUBLIC ${SLEY_CUDA_INCLUDE})
target_link_libraries(sley_cuda_host PUBLIC sley Threads::Threads ${CMAKE_DL_LIBS})

# sley_nvcc(VARIABLE SOURCE FLAGS...): compile a file of CUDA C++, and name its object in VARIABLE.
function(sley_nvcc variable source)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/${source}.o)
  set(flags ${ARGN})
  set(architectures ${SLEY_CUDA_ARCHITECTURES})
  list(POP_BACK architectures last)
  foreach(architecture IN LISTS architectures)
    list(APPEND flags -gencode=arch=compute_${architecture},code=sm_${architecture})
  endforeach()
  list(APPEND flags -gencode=arch=compute_${last},code=[sm_${last},compute_${last}])
  if(SLEY_WERROR)
    list(APPEND flags -Werror=all-warnings -Xcompiler=-Werror)
  endif()
  # Results are promised bit for bit, so no multiply may be fused with an add.
  add_custom_command(
    OUTPUT ${object} DEPENDS ${source} DEPFILE ${object}.d COMMENT "Compiling ${source} with nvcc"
    COMMAND ${CMAKE_C_COMPILER_LAUNCHER} ${SLEY_NVCC} -std=c++17 -O2 -fmad=false ${flags}
            -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_SOURCE_DIR}/src -MD -MF ${object}.d
            -Xcompiler=-fPIC,-fvisibility=hidden,-Wall,-Wextra,-fno-exceptions,-fno-threadsafe-statics
            -c ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${object}
    VERBATIM)
  set(${variable} ${object} PARENT_SCOPE)
endfunction()

# The runtime is linked in, so that only the driver is needed to run.
add_library(sley_cudart INTERFACE)
target_include_directories(sley_cudart SYSTEM INTERFACE ${SLEY_CUDA_INCLUDE})
target_link_libraries(sley_cudart INTERFACE ${SLEY_CUDART} Threads::Threads ${CMAKE_DL_LIBS} rt)

# Sanitizers see nothing of a GPU.
if(SLEY_SANITIZE)
  return()
endif()
sley_nvcc(kernels kernels.cu)
add_library(sley_cuda MODULE ${kernels})
target_link_libraries(sley_cuda PRIVATE sley_cuda_host sley_cudart)
target_link_options(sley_cuda PRIVATE LINKER:--no-undefined LINKER:-z,nodelete)
sley_exports(sley_cuda module.map)
# The toolkit's folder is where it looks for cuBLASLt.
get_filename_component(toolkit_libraries ${SLEY_CUDART} DIRECTORY)
set_target_properties(sley_cuda PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/sley
                      BUILD_RPATH ${toolkit_libraries} INSTALL_RPATH "$ORIGIN/..;${toolkit_libraries}")
install(TARGETS sley_cuda DESTINATION ${CMAKE_INSTALL_LIBDIR}/sley)
