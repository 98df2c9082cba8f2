sley_objects(sley_device attach.c bridge.c collective.c errands.c facts.c gmm.c launch.c load.c
             message.c multiplier.c pointer.c share.c slab.c stream.c watch.c window.c)
target_include_directories(sley_device SYSTEM PRIVATE ${HWLOC_INCLUDE_DIRS})
