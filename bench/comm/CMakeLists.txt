foreach(name startup recovery)
  add_executable(bench_${name} EXCLUDE_FROM_ALL ${name}.c rounds.c)
  target_link_libraries(bench_${name} PRIVATE sley Threads::Threads)
endforeach()

add_executable(bench_watch EXCLUDE_FROM_ALL watch.c)
target_link_libraries(bench_watch PRIVATE sley_internal)
