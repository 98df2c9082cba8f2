sley_test(stream stream.c gate.c LIBS sley_internal LABELS threads)
sley_test(event event.c gate.c LABELS threads)
