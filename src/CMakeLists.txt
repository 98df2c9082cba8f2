# libsley. Each layer is an object library, and calls only those listed before it.

set(layers base kernel stream transport comm onesided collective fused fused/moe device)

# The same objects with their internal names visible, for tests and kernel benchmarks.
add_library(sley_internal STATIC EXCLUDE_FROM_ALL)
target_include_directories(sley_internal PUBLIC ${PROJECT_SOURCE_DIR}/include .)
target_link_libraries(sley_internal PUBLIC Threads::Threads m)

add_library(sley SHARED)
add_library(sley::sley ALIAS sley)
target_include_directories(sley PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(sley PRIVATE Threads::Threads m)

# sley_objects(NAME SOURCES...): an object library that becomes part of libsley.
function(sley_objects name)
  add_library(${name} OBJECT ${ARGN})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_sources(sley PRIVATE $<TARGET_OBJECTS:${name}>)
  target_sources(sley_internal PRIVATE $<TARGET_OBJECTS:${name}>)
endfunction()

foreach(layer IN LISTS layers)
  add_subdirectory(${layer})
endforeach()

sley_install_library(sley MODULE sley DESCRIPTION ${PROJECT_DESCRIPTION}
                     INCLUDE_DIR ${CMAKE_INSTALL_INCLUDEDIR}
                     VERSION_SCRIPT ${CMAKE_CURRENT_SOURCE_DIR}/libsley.map)
