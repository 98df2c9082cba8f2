/* What the CANN tests share: ranks with a device and a stream each, tensors, and the barrier. */
#ifndef TEST_CANN_HARNESS_H
#define TEST_CANN_HARNESS_H

#include "support/ranks.h"

#include <acl/acl.h>
#include <aclnnop/aclnn_distribute_barrier_v2.h>
#include <aclnnop/aclnn_grouped_mat_mul_all_reduce.h>
#include <hccl/hccl.h>

/* For all three kinds of status. */
#define OK(call) CHECK((call) == 0)
#define REFUSED(call, code, text) CHECK((call) == (code) && message_has(text))

bool message_has(const char *text);
bool limits_are_on(void);

struct rank {
    int id;
    int size;
    HcclComm comm;
    char group[COMM_NAME_MAX_LENGTH];
    aclrtContext context;
    aclrtStream stream;
    void *workspace;
    aclTensor *x_ref;
};

#define WORKSPACE_BYTES 4096

/* The calling thread makes everything, as CANN programs do. */
struct rank *ranks_create(int size);
void ranks_destroy(struct rank *ranks);

typedef void cann_rank_fn(struct rank *rank, void *arg);

/* Make ranks, run `fn` on each in a thread or a process of its own, and destroy them. */
void on_threads(int size, cann_rank_fn *fn, void *arg);
void on_processes(int size, cann_rank_fn *fn, void *arg);

/* A cmocka fixture: `*state` is two ranks. */
int make_pair(void **state);
int destroy_pair(void **state);
#define PAIR_TEST(test) cmocka_unit_test_setup_teardown(test, make_pair, destroy_pair)

/* Stop pair[0]'s communicator on `stream`, and let it go on. */
void gate_close(struct rank *pair, aclrtStream stream);
void gate_open(struct rank *pair);

/* A new block of device memory, with a copy of `data` if that is not null. */
void *on_device(const void *data, size_t bytes);

/* A contiguous ND tensor: TENSOR(data, ACL_INT32, 3, 4). */
#define DIMS(...) (int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)
#define TENSOR(data, type, ...) formatted(DIMS(__VA_ARGS__), type, ACL_FORMAT_ND, data)
aclTensor *formatted(const int64_t *dims, uint64_t ndims, aclDataType type, aclFormat format,
                     void *data);

/* Both phases; V1 if there is neither a timeout nor a table. Those two are copied to the device. */
void queue_barrier(struct rank *rank, const int32_t *timeout_us, const int32_t *elastic);

/* The same, and the result of the stream's synchronize. */
aclError barrier(struct rank *rank, const int32_t *timeout_us, const int32_t *elastic);

/* Write the 4 + 2 * size entries of elasticInfo for the ranks in the mask `left`. */
void elastic_table(int32_t *table, int size, unsigned left);

#endif
