sley_test(net_plugin plugin.c ${PROJECT_SOURCE_DIR}/src/transport/ucx/inbox.c
          ${PROJECT_SOURCE_DIR}/src/transport/ucx/letter.c LIBS sley ${CMAKE_DL_LIBS})
target_include_directories(test_net_plugin PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(test_net_plugin PRIVATE PLUGIN="$<TARGET_FILE:sley_net_ucx>")
