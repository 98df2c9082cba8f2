sley_objects(sley_transport delayed.c job.c pull.c rendezvous.c segment.c socket.c)
add_subdirectory(ucx)
