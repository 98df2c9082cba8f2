sley_test(net_plugin plugin.c ${PROJECT_SOURCE_DIR}/src/transport/ucx/inbox.c
          ${PROJECT_SOURCE_DIR}/src/transport/ucx/letter.c LIBS sley ${CMAKE_DL_LIBS})
target_include_directories(test_net_plugin PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(test_net_plugin PRIVATE PLUGIN="$<TARGET_FILE:sley_net_ucx>")

add_library(test_adder MODULE adder.c)
target_include_directories(test_adder PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(test_adder PRIVATE ${CMAKE_DL_LIBS})
target_compile_definitions(test_adder PRIVATE UCX_PLUGIN="$<TARGET_FILE:sley_net_ucx>")
sley_test(in_network in_network.c LIBS sley ${CMAKE_DL_LIBS})
add_dependencies(test_in_network test_adder)
target_compile_definitions(test_in_network PRIVATE ADDER="$<TARGET_FILE:test_adder>")
