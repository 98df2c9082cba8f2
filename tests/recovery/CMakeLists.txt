sley_test(recovery_agreement agreement.c LIBS sley_internal)
sley_test(recovery_shrink shrink.c LIBS test_comm_common sley)
sley_test_again(recovery_shrink_threads recovery_shrink ARGS threads LABELS threads)
sley_test(recovery_grow grow.c LIBS test_comm_common sley)
sley_test(recovery_mismatch mismatch.c LIBS test_comm_common sley)

add_executable(test_chaos chaos/main.c chaos/rank.c chaos/work.c)
target_link_libraries(test_chaos PRIVATE test_comm_common sley)
sley_test_again(recovery_chaos chaos ARGS 30 LABELS arm)

# model_test(NAME holds|fails FLAG LABELS...)
function(model_test name expected flag)
  add_test(NAME recovery_model_${name}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_model ${expected}
                   ${PROJECT_SOURCE_DIR}/src/comm/recovery/agreement.pml ${flag})
  set_tests_properties(recovery_model_${name} PROPERTIES LABELS "plain;${ARGN}")
endfunction()

model_test(holds holds -DBALLOTS=2)
model_test(needs_the_majority_rule fails -DWITHOUT_MAJORITY)
model_test(holds_with_more_ballots holds -DBALLOTS=3 slow)
model_test(needs_the_tie_rule fails -DWITHOUT_TIE_RULE slow)
model_test(can_end fails -DCAN_END slow)

set(hosts SLEY_HOSTS=0,0,1,2)
sley_test_again(recovery_shrink_hosts recovery_shrink ENV ${hosts} LABELS slow)
sley_test_again(recovery_shrink_threads_hosts recovery_shrink ARGS threads ENV ${hosts} LABELS slow)
sley_test_again(recovery_grow_hosts recovery_grow ENV ${hosts} LABELS slow)
sley_test_again(recovery_mismatch_hosts recovery_mismatch ARGS 20 ENV ${hosts} LABELS slow)
sley_test_again(recovery_chaos_hosts chaos ARGS 16 ENV ${hosts} LABELS slow)
