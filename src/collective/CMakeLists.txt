sley_objects(sley_collective allreduce.c barrier.c one_shot.c two_shot.c)
