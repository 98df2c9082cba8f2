sley_objects(sley_base cpus.c error.c log.c memory.c options.c settings.c tensor.c text.c thread.c
                       wait.c)
