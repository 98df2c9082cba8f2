# libsley_cann: the CANN interface, over libsley's public API alone.

add_library(sley_cann SHARED
            barrier.c collective.c comm.c copy.c device.c error.c event.c executor.c gmm.c
            gmm_check.c handle.c memory.c message.c operation.c stream.c tensor.c)
add_library(sley::sley_cann ALIAS sley_cann)
target_include_directories(sley_cann PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(sley_cann PRIVATE sley Threads::Threads)

# A folder of their own, so that they never shadow a real toolkit's headers.
set(header_dir ${CMAKE_INSTALL_INCLUDEDIR}/sley-cann)
install(DIRECTORY include/ DESTINATION ${header_dir})
sley_install_library(sley_cann MODULE sley-cann DESCRIPTION "The CANN interface on any CPU"
                     INCLUDE_DIR ${header_dir}
                     VERSION_SCRIPT ${CMAKE_CURRENT_SOURCE_DIR}/libsley_cann.map)
