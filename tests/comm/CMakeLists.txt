sley_test(comm_blame blame.c)

add_library(test_comm_common STATIC common.c)
target_link_libraries(test_comm_common PUBLIC test_support sley)

sley_test(comm_startup startup.c LIBS test_comm_common)
sley_test(comm_launchers launchers.c LIBS test_comm_common)
sley_test(comm_limits limits.c LIBS test_comm_common LABELS plain)
sley_test(comm_split split.c LIBS test_comm_common)
sley_test_again(comm_split_threads comm_split ARGS threads LABELS threads)
sley_test_again(comm_split_test_transport comm_split ARGS threads ENV SLEY_TRANSPORT=test)
