add_executable(bench_startup EXCLUDE_FROM_ALL startup.c)
target_link_libraries(bench_startup PRIVATE sley Threads::Threads)
