sley_objects(sley_allreduce across.c allreduce.c atomic_add.c flag_in_line.c merge.c method.c one_shot.c
                            reduce_broadcast.c ring.c run.c tree.c two_shot.c two_shot_broadcast.c
                            two_shot_get.c two_shot_put.c windows.c)
