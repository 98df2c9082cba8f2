sley_objects(sley_onesided exchange.c region.c window.c)
