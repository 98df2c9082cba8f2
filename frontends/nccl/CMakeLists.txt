# libsley_nccl: NCCL's host interface, over libsley's public API alone.

add_library(sley_nccl SHARED
            absent.c collective.c config.c device.c end.c error.c group.c memory.c op.c query.c
            rank.c records.c start.c task.c tuned.c)
add_library(sley::sley_nccl ALIAS sley_nccl)
target_include_directories(sley_nccl PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(sley_nccl PRIVATE sley Threads::Threads ${CMAKE_DL_LIBS})

# Folders of their own, so that they never shadow a real NCCL unasked.
set(header_dir ${CMAKE_INSTALL_INCLUDEDIR}/sley-nccl)
install(DIRECTORY include/ DESTINATION ${header_dir})
sley_install_library(sley_nccl MODULE sley-nccl DESCRIPTION "The NCCL interface on CPUs and GPUs"
                     INCLUDE_DIR ${header_dir}
                     VERSION_SCRIPT ${CMAKE_CURRENT_SOURCE_DIR}/libsley_nccl.map)

set(alias_dir ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/sley-nccl)
file(MAKE_DIRECTORY ${alias_dir})
file(CREATE_LINK ../libsley_nccl.so.0 ${alias_dir}/libnccl.so.2 SYMBOLIC)
install(DIRECTORY ${alias_dir} TYPE LIB)
# Loaded by that link, the library has the link's folder as its origin.
set_property(TARGET sley_nccl APPEND PROPERTY INSTALL_RPATH "$ORIGIN/..")
