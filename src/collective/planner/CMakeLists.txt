find_package(PkgConfig REQUIRED)
pkg_check_modules(HWLOC REQUIRED hwloc>=2.1)

sley_objects(sley_planner caches.c decide.c explain.c model.c planner.c)
target_include_directories(sley_planner SYSTEM PRIVATE ${HWLOC_INCLUDE_DIRS})
target_link_libraries(sley PRIVATE ${HWLOC_LINK_LIBRARIES} ${CMAKE_DL_LIBS})
target_link_libraries(sley_internal PUBLIC ${HWLOC_LINK_LIBRARIES} ${CMAKE_DL_LIBS})
