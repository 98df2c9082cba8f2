# The Python package. It sees only the library's public headers.

if(NOT Python3_EXECUTABLE AND Python_EXECUTABLE)
  set(Python3_EXECUTABLE ${Python_EXECUTABLE})
endif()
find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

add_library(sley_python MODULE
  ext/array.c ext/call.c ext/collective.c ext/comm.c ext/cuda.c ext/fused.c ext/handle.c
  ext/hold.c ext/module.c ext/moe.c ext/post.c ext/stream.c ext/take.c ext/view.c ext/weights.c
  ext/window.c)
target_compile_definitions(sley_python PRIVATE Py_LIMITED_API=0x030b0000 PY_SSIZE_T_CLEAN)
target_link_libraries(sley_python PRIVATE sley Python3::Module Threads::Threads m)
sley_exports(sley_python module.map)

# With PYTHONPATH=<build>/python, the package runs from the checkout.
set(package ${CMAKE_CURRENT_BINARY_DIR}/sley)
set_target_properties(sley_python PROPERTIES PREFIX "" OUTPUT_NAME _core SUFFIX .abi3.so
                      LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH "$ORIGIN/lib")
file(MAKE_DIRECTORY ${package})
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/sley sley/*)
foreach(entry IN LISTS entries)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/sley/${entry} ${package}/${entry} SYMBOLIC)
endforeach()
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${package}/bin SYMBOLIC)

if(SKBUILD)
  install(TARGETS sley_python LIBRARY DESTINATION .)
  find_program(PATCHELF patchelf REQUIRED)
  install(CODE "set(PATCHELF [[${PATCHELF}]])")
  install(SCRIPT Bundle.cmake)
endif()
