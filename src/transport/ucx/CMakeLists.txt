# The UCX plug-in. libsley looks for it in sley/ beside itself.
find_package(PkgConfig)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(UCX IMPORTED_TARGET ucx>=1.13)
endif()
if(NOT UCX_FOUND)
  message(WARNING "UCX 1.13 or later was not found, so jobs will be limited to one host")
  return()
endif()

add_library(sley_net_ucx MODULE config.c inbox.c letter.c link.c manners.c plugin.c)
target_include_directories(sley_net_ucx PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(sley_net_ucx PRIVATE PkgConfig::UCX Threads::Threads ${CMAKE_DL_LIBS})
# UCX keeps a pointer to our log handler, so the module must never be unloaded.
target_link_options(sley_net_ucx PRIVATE LINKER:-z,nodelete)
# UCX 1.18's headers spell `asm` without underscores.
set_target_properties(sley_net_ucx PROPERTIES C_EXTENSIONS ON)
set_target_properties(sley_net_ucx PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/sley
                                              INSTALL_RPATH_USE_LINK_PATH ON)
sley_exports(sley_net_ucx module.map)
add_dependencies(sley sley_net_ucx)
install(TARGETS sley_net_ucx DESTINATION ${CMAKE_INSTALL_LIBDIR}/sley)
