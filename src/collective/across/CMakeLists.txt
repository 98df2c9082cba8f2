sley_objects(sley_across across.c direct.c doubling.c offload.c owners.c)
