sley_test(gmm_property property.c layer.c LABELS threads)
sley_test_again(gmm_property_test_transport gmm_property ENV SLEY_TRANSPORT=test)
sley_test_again(gmm_property_portable gmm_property ENV SLEY_KERNEL=portable)
sley_test_again(gmm_property_hosts gmm_property LABELS threads
                ENV SLEY_TRANSPORT=test SLEY_HOSTS=0,0,1,1,1,0,2,2)
sley_test(gmm_processes processes.c layer.c)
sley_test(gmm_cases cases.c layer.c LABELS threads)
sley_test(gmm_arguments arguments.c LABELS threads)
sley_test(weights weights.c)
sley_test(gmm_memory memory.c layer.c operator.c ../support/allocations.c LABELS plain)

sley_test(fused_property family_property.c layer.c operator.c operator_check.c LABELS threads)
sley_test_again(fused_property_test_transport fused_property LABELS plain
                ENV SLEY_TRANSPORT=test)
sley_test(fused_bits family_bits.c LABELS threads)
sley_test_again(fused_bits_test_transport fused_bits ENV SLEY_TRANSPORT=test)
sley_test_again(fused_bits_hosts fused_bits ENV SLEY_TRANSPORT=test SLEY_HOSTS=0,1,0)
sley_test_again(fused_property_hosts fused_property LABELS slow
                ENV SLEY_TRANSPORT=test SLEY_HOSTS=0,1,1,0,2)
sley_test(fused_arguments family_arguments.c LABELS threads)
