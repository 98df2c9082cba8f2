sley_objects(sley_transport
  delayed.c job.c pull.c rendezvous.c segment.c socket.c
  channel.c dial.c interface.c origin.c rollcall.c rollcall_root.c root.c
  delivery.c exposure.c landing.c network.c node.c node_link.c node_thread.c)
add_subdirectory(ucx)
