sley_objects(sley_transport atomic_add.c delayed.c job.c rendezvous.c segment.c socket.c)
