#include "collective/allreduce/method.h"

#include "base/util.h"
#include "kernel/reduce.h"

const struct sley_method *sley_method_of(int64_t algorithm)
{
    static const struct sley_method *const methods[] = {
        [SLEY_ALGORITHM_FLAG_IN_LINE] = &sley_flag_in_line,
        [SLEY_ALGORITHM_ONE_SHOT] = &sley_one_shot,
        [SLEY_ALGORITHM_TWO_SHOT_PUT] = &sley_two_shot_put,
        [SLEY_ALGORITHM_TWO_SHOT_GET] = &sley_two_shot_get,
        [SLEY_ALGORITHM_TWO_SHOT_BROADCAST] = &sley_two_shot_broadcast,
        [SLEY_ALGORITHM_RING] = &sley_ring,
        [SLEY_ALGORITHM_TREE] = &sley_tree,
        [SLEY_ALGORITHM_REDUCE_BROADCAST] = &sley_reduce_broadcast,
        [SLEY_ALGORITHM_ATOMIC_ADD] = &sley_atomic_adds,
        [SLEY_ALGORITHM_HOST_DOUBLING] = &sley_host_doubling,
        [SLEY_ALGORITHM_HOST_TWO_SHOT] = &sley_host_two_shot,
        [SLEY_ALGORITHM_IN_NETWORK] = &sley_in_network,
    };
    return (uint64_t)algorithm < SLEY_COUNT(methods) ? methods[algorithm] : NULL;
}

int sley_method_widening(const struct sley_method *method, sley_dtype dtype)
{
    if (!method->widens)
        return 1;
    return (int)(sley_dtype_size(sley_partial_dtype(dtype)) / sley_dtype_size(dtype));
}
