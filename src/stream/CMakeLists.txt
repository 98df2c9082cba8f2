sley_objects(sley_stream callback.c event.c queue.c stream.c team.c)
