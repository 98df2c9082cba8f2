find_package(PkgConfig)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(HWLOC hwloc>=2.1)
endif()
if(NOT HWLOC_FOUND)
  find_path(SLEY_HWLOC_INCLUDE hwloc.h)
  find_library(SLEY_HWLOC hwloc)
  if(NOT SLEY_HWLOC_INCLUDE OR NOT SLEY_HWLOC)
    message(FATAL_ERROR "hwloc 2.1 or later was not found. On Debian, `scripts/setup build` installs "
                        "it; for a machine with no network, see `scripts/setup offline`.")
  endif()
  set(HWLOC_INCLUDE_DIRS ${SLEY_HWLOC_INCLUDE} CACHE INTERNAL "")
  set(HWLOC_LINK_LIBRARIES ${SLEY_HWLOC} CACHE INTERNAL "")
endif()

sley_objects(sley_base access.c cpus.c error.c handle.c json.c log.c memory.c module.c options.c
                       pool.c process.c rankset.c settings.c tensor.c text.c thread.c topology.c
                       trace.c wait.c)
target_include_directories(sley_base SYSTEM PRIVATE ${HWLOC_INCLUDE_DIRS})
target_link_libraries(sley PRIVATE ${HWLOC_LINK_LIBRARIES})
target_link_libraries(sley_internal PUBLIC ${HWLOC_LINK_LIBRARIES})
