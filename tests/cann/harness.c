#include "harness.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

bool message_has(const char *text)
{
    return strstr(aclGetRecentErrMsg(), text) != NULL;
}

bool limits_are_on(void)
{
    const char *value = getenv("SLEY_CANN_LIMITS");
    return !value || strcmp(value, "off") != 0;
}

void *on_device(const void *data, size_t bytes)
{
    void *block = NULL;
    OK(aclrtMalloc(&block, bytes, ACL_MEM_MALLOC_HUGE_FIRST));
    if (data)
        OK(aclrtMemcpy(block, bytes, data, bytes, ACL_MEMCPY_HOST_TO_DEVICE));
    return block;
}

aclTensor *formatted(const int64_t *dims, uint64_t ndims, aclDataType type, aclFormat format,
                     void *data)
{
    aclTensor *tensor = aclCreateTensor(dims, ndims, type, NULL, 0, format, dims, ndims, data);
    CHECK(tensor);
    return tensor;
}

static void rank_init(struct rank *rank, int id, int size, HcclComm comm)
{
    uint32_t seen_id;
    uint32_t seen_size;
    *rank = (struct rank){.id = id, .size = size, .comm = comm};
    OK(HcclGetRankId(comm, &seen_id));
    OK(HcclGetRankSize(comm, &seen_size));
    CHECK((int)seen_id == id && (int)seen_size == size);
    OK(HcclGetCommName(comm, rank->group));
    OK(aclrtCreateContext(&rank->context, id));
    OK(aclrtCreateStream(&rank->stream));
    rank->workspace = on_device(NULL, WORKSPACE_BYTES);
    /* With no data: the barrier must never touch it. */
    rank->x_ref = TENSOR(NULL, ACL_FLOAT16, 1);
}

static void rank_finish(struct rank *rank)
{
    if (rank->comm)
        OK(HcclCommDestroy(rank->comm));
    OK(aclDestroyTensor(rank->x_ref));
    OK(aclrtFree(rank->workspace));
    OK(aclrtDestroyStream(rank->stream));
    OK(aclrtDestroyContext(rank->context));
}

struct rank *ranks_create(int size)
{
    int32_t devices[SLEY_MAX_RANKS];
    HcclComm comms[SLEY_MAX_RANKS];
    struct rank *ranks = calloc((size_t)size, sizeof *ranks);
    CHECK(ranks);
    for (int r = 0; r < size; r++)
        devices[r] = r;
    OK(HcclCommInitAll((uint32_t)size, devices, comms));
    for (int r = 0; r < size; r++)
        rank_init(&ranks[r], r, size, comms[r]);
    return ranks;
}

void ranks_destroy(struct rank *ranks)
{
    for (int r = 0; r < ranks->size; r++)
        rank_finish(&ranks[r]);
    free(ranks);
}

struct job {
    cann_rank_fn *fn;
    void *arg;
    struct rank *rank; /* for a thread */
    int size;          /* for processes */
    const HcclRootInfo *root;
};

static void *thread_main(void *arg)
{
    const struct job *job = arg;
    OK(aclrtSetCurrentContext(job->rank->context));
    job->fn(job->rank, job->arg);
    return NULL;
}

void on_threads(int size, cann_rank_fn *fn, void *arg)
{
    struct rank *ranks = ranks_create(size);
    struct job jobs[SLEY_MAX_RANKS];
    pthread_t threads[SLEY_MAX_RANKS];
    for (int r = 0; r < size; r++) {
        jobs[r] = (struct job){.fn = fn, .arg = arg, .rank = &ranks[r]};
        CHECK(pthread_create(&threads[r], NULL, thread_main, &jobs[r]) == 0);
    }
    for (int r = 0; r < size; r++)
        pthread_join(threads[r], NULL);
    ranks_destroy(ranks);
}

static void process_main(int id, void *arg)
{
    const struct job *job = arg;
    HcclComm comm = NULL;
    struct rank rank;
    OK(HcclCommInitRootInfo((uint32_t)job->size, job->root, (uint32_t)id, &comm));
    rank_init(&rank, id, job->size, comm);
    job->fn(&rank, job->arg);
    rank_finish(&rank);
}

void on_processes(int size, cann_rank_fn *fn, void *arg)
{
    HcclRootInfo root;
    OK(HcclGetRootInfo(&root));
    fork_ranks(size, process_main,
               &(struct job){.fn = fn, .arg = arg, .size = size, .root = &root});
}

int make_pair(void **state)
{
    *state = ranks_create(2);
    return 0;
}

int destroy_pair(void **state)
{
    ranks_destroy(*state);
    return 0;
}

void gate_close(struct rank *pair, aclrtStream stream)
{
    OK(HcclBarrier(pair[0].comm, stream));
}

void gate_open(struct rank *pair)
{
    OK(HcclBarrier(pair[1].comm, pair[1].stream));
    OK(aclrtSynchronizeStream(pair[1].stream));
}

void queue_barrier(struct rank *rank, const int32_t *timeout_us, const int32_t *elastic)
{
    uint64_t bytes = 0;
    aclOpExecutor *executor = NULL;
    if (!timeout_us && !elastic) {
        OK(aclnnDistributeBarrierGetWorkspaceSize(rank->x_ref, rank->group, rank->size, &bytes,
                                                  &executor));
        OK(aclnnDistributeBarrier(rank->workspace, bytes, executor, rank->stream));
        return;
    }
    int entries = 4 + 2 * rank->size;
    void *timeout_data = on_device(timeout_us, sizeof *timeout_us);
    void *table_data = on_device(elastic, (size_t)entries * sizeof *elastic);
    aclTensor *timeout = timeout_us ? TENSOR(timeout_data, ACL_INT32, 1) : NULL;
    aclTensor *table = elastic ? TENSOR(table_data, ACL_INT32, entries) : NULL;
    OK(aclnnDistributeBarrierV2GetWorkspaceSize(rank->x_ref, timeout, table, rank->group,
                                                rank->size, &bytes, &executor));
    OK(aclnnDistributeBarrierV2(rank->workspace, bytes, executor, rank->stream));
    OK(aclDestroyTensor(timeout));
    OK(aclDestroyTensor(table));
    OK(aclrtFree(timeout_data));
    OK(aclrtFree(table_data));
}

aclError barrier(struct rank *rank, const int32_t *timeout_us, const int32_t *elastic)
{
    queue_barrier(rank, timeout_us, elastic);
    return aclrtSynchronizeStream(rank->stream);
}

void elastic_table(int32_t *table, int size, unsigned left)
{
    int count = 0;
    memset(table, 0xff, (size_t)(4 + 2 * size) * sizeof *table);
    for (int r = 0; r < size; r++) {
        if (left >> r & 1) {
            table[4 + r] = count;
            table[4 + size + count++] = r;
        }
    }
    table[0] = 1;
    table[1] = count;
}
