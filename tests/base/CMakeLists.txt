sley_test(base base.c LIBS sley_internal LABELS threads)
