find_package(PkgConfig REQUIRED)
pkg_check_modules(HWLOC REQUIRED hwloc>=2.1)

sley_objects(sley_base access.c cpus.c error.c handle.c json.c log.c memory.c module.c options.c
                       pool.c process.c rankset.c settings.c tensor.c text.c thread.c topology.c
                       trace.c wait.c)
target_include_directories(sley_base SYSTEM PRIVATE ${HWLOC_INCLUDE_DIRS})
target_link_libraries(sley PRIVATE ${HWLOC_LINK_LIBRARIES})
target_link_libraries(sley_internal PUBLIC ${HWLOC_LINK_LIBRARIES})
