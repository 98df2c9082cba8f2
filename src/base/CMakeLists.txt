sley_objects(sley_base cpus.c error.c handle.c log.c memory.c options.c pool.c settings.c tensor.c text.c thread.c
                       wait.c)
