add_library(test_moe_batch OBJECT batch.c)
target_link_libraries(test_moe_batch PUBLIC test_support)

sley_test(moe_property property.c LIBS test_moe_batch sley LABELS threads)
