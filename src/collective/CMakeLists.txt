sley_objects(sley_collective barrier.c channels.c)
add_subdirectory(allreduce)
add_subdirectory(planner)
