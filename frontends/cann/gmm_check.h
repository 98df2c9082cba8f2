/* The documented rules of aclnnGroupedMatMulAllReduce. */
#ifndef CANN_GMM_CHECK_H
#define CANN_GMM_CHECK_H

#include "tensor.h"

enum cann_role {
    CANN_X,
    CANN_WEIGHT,
    CANN_BIAS,
    CANN_Y,
    CANN_ROLES
};

/* The bits of splitItem. */
#define CANN_ONE_X 1
#define CANN_ONE_Y 2

/* A copy of one list argument. An absent bias has no tensors. */
struct cann_operand {
    const char *name;
    int64_t count;
    struct cann_tensor *tensors;
};

struct cann_gmm_call {
    struct cann_operand operands[CANN_ROLES];
    const struct cann_int_array *group_list; /* may be null */
    int64_t split_item;
    const char *reduce_op;
    int64_t comm_turn;
    int64_t stream_mode;
    int ranks;
};

/* The rules that need only the lists' lengths, and then the rest. */
sley_status cann_gmm_check_outline(const struct cann_gmm_call *call);
sley_status cann_gmm_check_tensors(const struct cann_gmm_call *call);

/* A group's rows, in a checked call whose x is 2-D. */
int64_t cann_gmm_rows(const struct cann_gmm_call *call, int group);

#endif
