sley_objects(sley_planner caches.c decide.c explain.c model.c network.c planner.c)
target_include_directories(sley_planner SYSTEM PRIVATE ${HWLOC_INCLUDE_DIRS})
target_link_libraries(sley PRIVATE ${CMAKE_DL_LIBS})
target_link_libraries(sley_internal PUBLIC ${CMAKE_DL_LIBS})
