# Each program runs once with plain pointers to its peers, and once with none and late delivery.
foreach(name gate refusals requests signals tiles transfers)
  sley_test(onesided_${name} ${name}.c views.c LABELS threads)
  sley_test_again(onesided_${name}_delayed onesided_${name} LABELS threads ENV SLEY_TRANSPORT=test)
endforeach()
sley_test(onesided_processes processes.c views.c)
sley_test_again(onesided_processes_delayed onesided_processes ENV SLEY_TRANSPORT=test)
