# The sley command. It sees only the library's public headers.

find_package(PkgConfig REQUIRED)
pkg_check_modules(HWLOC REQUIRED IMPORTED_TARGET hwloc>=2.0)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET GLOBAL jansson>=2.10)

# The readers of file formats, which the tests also fuzz.
add_library(sley_formats STATIC
  util.c files/array.c files/formats.c files/names.c files/npy.c files/safetensors.c)
target_include_directories(sley_formats PUBLIC .)
target_link_libraries(sley_formats PUBLIC sley PkgConfig::JANSSON)

add_executable(sley_command
  main.c cli.c
  bench/fused.c bench/fused_trial.c
  bench/collective.c bench/collective_list.c bench/collective_trial.c bench/results.c
  bench/moe.c bench/moe_trial.c
  bench/gmm.c bench/gmm_trial.c bench/onesided.c bench/onesided_trial.c bench/timing.c
  bench/rotation.c bench/values.c
  commands/bench.c commands/demo.c commands/gmm.c commands/info.c commands/run.c commands/tune.c
  commands/explain.c commands/top.c flight/attach.c flight/record.c flight/show.c flight/verdict.c
  files/input.c files/output.c files/paths.c
  launch/communicator.c launch/family.c launch/launch.c launch/nodes.c launch/topology.c
  layer/assemble.c layer/layer.c layer/packing.c layer/random.c layer/reference.c
  tune/contest.c tune/figures.c)
set_target_properties(sley_command PROPERTIES OUTPUT_NAME sley)
target_link_libraries(sley_command PRIVATE sley_formats PkgConfig::HWLOC m)
install(TARGETS sley_command)
