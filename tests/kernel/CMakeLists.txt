sley_test(convert convert.c)
sley_test(reduce reduce.c LIBS sley_internal)
sley_test(reduce_emulated reduce.c LIBS sley_emulated)
