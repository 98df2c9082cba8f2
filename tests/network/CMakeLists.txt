# Tests across hosts. scripts/hosts makes the hosts, or falls back to UCX over loopback.

find_package(Python3 REQUIRED COMPONENTS Interpreter)
set(source_root ${PROJECT_SOURCE_DIR}/src)

sley_test(net_plugin plugin.c ${source_root}/transport/ucx/inbox.c
          ${source_root}/transport/ucx/letter.c LIBS sley ${CMAKE_DL_LIBS})
target_compile_definitions(test_net_plugin PRIVATE PLUGIN="$<TARGET_FILE:sley_net_ucx>")
add_executable(test_net_traffic traffic.c)
add_executable(test_net_faults faults.c ../fused/layer.c)
add_executable(digest digest.c ../fused/layer.c)
foreach(program test_net_plugin test_net_traffic test_net_faults digest)
  target_include_directories(${program} PRIVATE ${source_root})
  target_link_libraries(${program} PRIVATE test_support sley)
endforeach()

# hosts_test(NAME LAYOUT [FLAGS of scripts/hosts...] COMMAND words... [ENV ...] [LABELS ...])
function(hosts_test name layout)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "FLAGS;COMMAND;ENV;LABELS")
  add_test(NAME net_${name}
           COMMAND Python3::Interpreter -S ${PROJECT_SOURCE_DIR}/scripts/hosts --layout ${layout}
                   ${arg_FLAGS} ${arg_COMMAND}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(net_${name} PROPERTIES LABELS "network;${arg_LABELS}" TIMEOUT 600
                                              ENVIRONMENT "${arg_ENV}" SKIP_RETURN_CODE 77)
endfunction()

set(2x2 0,0,1,1)
set(3+1 0,0,0,1)
set(4x1 0,1,2,3)
set(interleaved 0,1,0,1)
set(impaired --delay 1 --loss 1)
set(traffic $<TARGET_FILE:test_net_traffic>)
set(faults $<TARGET_FILE:test_net_faults>)

hosts_test(traffic 0,1 COMMAND ${traffic})
hosts_test(traffic_impaired 0,1 FLAGS ${impaired} COMMAND ${traffic} LABELS slow)
hosts_test(traffic_slow_link 0,1 FLAGS --rate 2mbit COMMAND ${traffic} a_passive_target*
           ENV SLEY_HEARTBEAT_TIMEOUT=3 LABELS slow)
hosts_test(traffic_loopback 0,1 COMMAND ${traffic} ENV TEST_NAMESPACES=no LABELS plain)
hosts_test(killed_rank ${2x2} COMMAND ${faults} a_killed_rank)
hosts_test(cut_link ${2x2} COMMAND ${faults} a_cut_link LABELS plain)
hosts_test(faults_3+1 ${3+1} COMMAND ${faults} LABELS slow)
hosts_test(faults_4x1 ${4x1} COMMAND ${faults} LABELS slow)

# The operations' own suites, on each layout. Ranks that are threads share a network stack, so they
# can only pretend to be apart.
set(on_threads comm_lifetime comm_split
    onesided_gate onesided_refusals onesided_requests onesided_signals onesided_tiles
    onesided_transfers algorithms allreduce barrier groups messages posts property
    gmm_arguments gmm_cases gmm_property moe_property cann_barrier cann_gmm cann_hccl cann_transfer)
set(on_processes onesided_processes barrier_faults faults misuse stalls gmm_processes moe_faults
    cann_processes)
foreach(layout 2x2 3+1 4x1 interleaved)
  foreach(suite IN LISTS on_threads on_processes)
    if(NOT TARGET test_${suite} OR (layout STREQUAL "interleaved" AND NOT suite MATCHES "property"))
      continue()
    elseif(suite IN_LIST on_threads)
      sley_test_again(net_${layout}_${suite} ${suite} LABELS network slow ENV SLEY_HOSTS=${${layout}})
    else()
      hosts_test(${layout}_${suite} ${${layout}} COMMAND $<TARGET_FILE:test_${suite}> LABELS slow)
    endif()
  endforeach()
endforeach()
sley_test_again(net_2x2_fused_property fused_property LABELS network slow ENV SLEY_HOSTS=${2x2})

# UCX changed its protocol engine after Debian's release. Its memory hooks take 0.4 s to install.
set(newer ${CMAKE_CURRENT_SOURCE_DIR}/newer_ucx ${PROJECT_BINARY_DIR}/newer-ucx)
set(on_hosts $<TARGET_FILE:Python3::Interpreter> ${PROJECT_SOURCE_DIR}/scripts/hosts --layout 0,1,0,1)
foreach(program plugin traffic faults)
  set(command ${on_hosts} $<TARGET_FILE:test_net_${program}>)
  if(program STREQUAL "plugin") # which meets its peers on loopback
    set(command $<TARGET_FILE:test_net_plugin>)
  endif()
  add_test(NAME net_newer_ucx_${program} COMMAND ${newer} ${command})
  set_tests_properties(net_newer_ucx_${program} PROPERTIES LABELS "network;slow" TIMEOUT 900
                       ENVIRONMENT UCX_MEM_EVENTS=n SKIP_RETURN_CODE 77 RESOURCE_LOCK newer_ucx)
endforeach()

if(SLEY_BUILD_TOOLS)
  set(pytest $<TARGET_FILE:Python3::Interpreter> -B -m pytest -q -rs -p no:cacheprovider)
  set(programs COMMAND_UNDER_TEST=$<TARGET_FILE:sley_command> DIGEST=$<TARGET_FILE:digest>
               TRAFFIC=${traffic})
  hosts_test(nodes ${4x1} COMMAND ${pytest} test_nodes.py ENV ${programs} LABELS plain)
  hosts_test(bits_impaired ${4x1} FLAGS ${impaired} COMMAND ${pytest} test_nodes.py -k bits
             ENV ${programs} LABELS slow)
  hosts_test(bits_loopback ${4x1} COMMAND ${pytest} test_nodes.py
             ENV ${programs} TEST_NAMESPACES=no LABELS slow)
  hosts_test(startup ${4x1} COMMAND ${pytest} test_startup.py ENV ${programs} LABELS slow)
  hosts_test(launchers ${4x1} COMMAND ${pytest} test_launchers.py ENV ${programs} LABELS slow)
endif()

add_library(test_adder MODULE adder.c)
target_include_directories(test_adder PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(test_adder PRIVATE ${CMAKE_DL_LIBS})
target_compile_definitions(test_adder PRIVATE UCX_PLUGIN="$<TARGET_FILE:sley_net_ucx>")
foreach(name in_network volume)
  sley_test(${name} ${name}.c LIBS sley ${CMAKE_DL_LIBS})
  add_dependencies(test_${name} test_adder)
  target_compile_definitions(test_${name} PRIVATE ADDER="$<TARGET_FILE:test_adder>")
endforeach()

add_executable(test_net_partition ../recovery/partition.c)
target_link_libraries(test_net_partition PRIVATE test_comm_common sley)
foreach(layout 2x2 4x1)
  hosts_test(partition_${layout} ${${layout}} COMMAND $<TARGET_FILE:test_net_partition>
             ENV SLEY_HEARTBEAT_TIMEOUT=3 LABELS slow)
endforeach()
