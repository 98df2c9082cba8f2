sley_test(comm_blame blame.c)
