# Installation. The installed tree finds itself by relative paths, so it can be moved.

include(CMakePackageConfigHelpers)

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set(CMAKE_INSTALL_RPATH "$ORIGIN" "$ORIGIN/${bin_to_lib}")

# sley_exports(TARGET SCRIPT): the library exports just the names that its version script lists.
function(sley_exports target script)
  get_filename_component(script ${script} ABSOLUTE)
  target_link_options(${target} PRIVATE LINKER:--version-script=${script})
  set_target_properties(${target} PROPERTIES LINK_DEPENDS ${script})
  set_property(GLOBAL APPEND PROPERTY SLEY_EXPORTS "$<TARGET_FILE:${target}>|${script}")
endfunction()

# sley_install_library(TARGET MODULE name DESCRIPTION text INCLUDE_DIR dir [REQUIRES modules]
#                      VERSION_SCRIPT file)
# Versions and installs a shared library, with a pkg-config module and as sley::TARGET for CMake.
# INCLUDE_DIR is where its headers are installed, relative to the prefix.
function(sley_install_library target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "MODULE;DESCRIPTION;INCLUDE_DIR;REQUIRES;VERSION_SCRIPT" "")
  set_target_properties(${target} PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
  sley_exports(${target} ${arg_VERSION_SCRIPT})
  install(TARGETS ${target} EXPORT sley INCLUDES DESTINATION ${arg_INCLUDE_DIR})

  file(RELATIVE_PATH pc_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
  string(REGEX REPLACE "/$" "" pc_to_prefix ${pc_to_prefix})
  configure_file(${PROJECT_SOURCE_DIR}/cmake/module.pc.in ${PROJECT_BINARY_DIR}/${arg_MODULE}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${arg_MODULE}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/sley)
install(EXPORT sley NAMESPACE sley:: FILE sley-config.cmake DESTINATION ${package_dir})
write_basic_package_version_file(${PROJECT_BINARY_DIR}/sley-config-version.cmake
                                 COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/sley-config-version.cmake DESTINATION ${package_dir})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/sley TYPE INCLUDE)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE TYPE DOC)
