foreach(name startup recovery)
  add_executable(bench_${name} EXCLUDE_FROM_ALL ${name}.c rounds.c)
  target_link_libraries(bench_${name} PRIVATE sley Threads::Threads)
endforeach()

add_executable(bench_watch EXCLUDE_FROM_ALL watch.c)
target_link_libraries(bench_watch PRIVATE sley_internal)
# It holds the library's objects, and so does not lie beside the network plug-in.
set_target_properties(bench_watch PROPERTIES BUILD_RPATH $<TARGET_FILE_DIR:sley>/sley)
