# Each program runs once with plain pointers to its peers, and once with none and late delivery.
foreach(name gate refusals requests signals tiles transfers)
  sley_test(onesided_${name} ${name}.c views.c LABELS threads)
  sley_test_again(onesided_${name}_delayed onesided_${name} LABELS threads ENV SLEY_TRANSPORT=test)
endforeach()
sley_test(onesided_processes processes.c views.c)
sley_test_again(onesided_processes_delayed onesided_processes ENV SLEY_TRANSPORT=test)

# The benchmarks check every form's result before they time it.
if(SLEY_BUILD_TOOLS)
  foreach(name get put signal)
    add_test(NAME onesided_bench_${name}
             COMMAND sley_command bench ${name} -b 512K -e 512K --time 0 --json)
    set_tests_properties(onesided_bench_${name} PROPERTIES LABELS plain TIMEOUT 600
                         PASS_REGULAR_EXPRESSION "\"form\": \"pingpong\",[ \n]*\"bytes\": 524288")
  endforeach()
endif()
sley_test(layout layout.c LIBS sley_internal)
