add_library(test_moe_batch OBJECT batch.c trip.c)
target_link_libraries(test_moe_batch PUBLIC test_support)

sley_test(moe_property property.c LIBS test_moe_batch sley LABELS threads)
sley_test_again(moe_property_test_transport moe_property ARGS 8 ENV SLEY_TRANSPORT=test)
sley_test_again(moe_property_hosts moe_property LABELS threads
                ENV SLEY_TRANSPORT=test SLEY_HOSTS=0,1,1,0,2)
sley_test_again(moe_property_long moe_property ARGS 200 LABELS slow)
sley_test(moe_cases cases.c LIBS test_moe_batch sley LABELS threads)
sley_test_again(moe_cases_hosts moe_cases ENV SLEY_TRANSPORT=test SLEY_HOSTS=0,1,1)
sley_test(moe_arguments arguments.c LIBS test_moe_batch sley)
sley_test(moe_faults faults.c LIBS test_moe_batch sley)
sley_test(moe_memory memory.c ../support/allocations.c LIBS test_moe_batch sley LABELS plain)
sley_test(moe_traffic traffic.c LIBS test_moe_batch sley_internal
          ENV SLEY_TRANSPORT=test SLEY_HOSTS=0,0,1,1,1,0,2,2)
sley_test(moe_layer layer.c)

if(TARGET sley_net_ucx)
  target_compile_definitions(test_moe_layer PRIVATE HAVE_NETWORK)
  sley_test_again(moe_property_network moe_property ARGS 8 LABELS plain ENV SLEY_HOSTS=0,0,1,1)
  sley_test_again(moe_faults_network moe_faults LABELS plain ENV SLEY_HOSTS=0,0,1,1)
endif()
