# The sley command. It sees only the library's public headers.

find_package(PkgConfig REQUIRED)
pkg_check_modules(HWLOC REQUIRED IMPORTED_TARGET hwloc>=2.0)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson>=2.10)

add_executable(sley_command
  main.c cli.c util.c
  commands/run.c
  launch/family.c launch/launch.c launch/topology.c)
set_target_properties(sley_command PROPERTIES OUTPUT_NAME sley)
target_include_directories(sley_command PRIVATE .)
target_link_libraries(sley_command PRIVATE sley PkgConfig::HWLOC PkgConfig::JANSSON m)
install(TARGETS sley_command)
