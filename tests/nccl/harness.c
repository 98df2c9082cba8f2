#include "harness.h"

#include <pthread.h>
#include <string.h>

struct job {
    ncclUniqueId id;
    int size;
    place_fn *fn;
    void *arg;
};

struct thread {
    pthread_t id;
    int rank;
    struct job *job;
};

bool last_error_has(const char *text)
{
    return strstr(ncclGetLastError(NULL), text) != NULL;
}

static void run_rank(int rank, void *arg)
{
    const struct job *job = arg;
    struct place place = {.rank = rank, .size = job->size, .arg = job->arg};
    NCCL_OK(ncclCommInitRank(&place.comm, job->size, job->id, rank));
    job->fn(&place);
    NCCL_OK(ncclCommDestroy(place.comm));
}

static void *thread_main(void *arg)
{
    struct thread *thread = arg;
    run_rank(thread->rank, thread->job);
    return NULL;
}

void on_threads(int size, place_fn *fn, void *arg)
{
    struct job job = {.size = size, .fn = fn, .arg = arg};
    NCCL_OK(ncclGetUniqueId(&job.id));
    struct thread threads[MAX_RANKS];
    for (int r = 0; r < size; r++) {
        threads[r] = (struct thread){.rank = r, .job = &job};
        CHECK(pthread_create(&threads[r].id, NULL, thread_main, &threads[r]) == 0);
    }
    for (int r = 0; r < size; r++)
        pthread_join(threads[r].id, NULL);
}

void on_processes(int size, place_fn *fn, void *arg)
{
    struct job job = {.size = size, .fn = fn, .arg = arg};
    NCCL_OK(ncclGetUniqueId(&job.id));
    fork_ranks(size, run_rank, &job);
}

void start_nonblocking(ncclComm_t *comms, int size)
{
    ncclUniqueId id;
    NCCL_OK(ncclGetUniqueId(&id));
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    for (int r = 0; r < size; r++)
        CHECK(ncclCommInitRankConfig(&comms[r], size, id, r, &config) == ncclInProgress);
    for (int r = 0; r < size; r++)
        NCCL_OK(settle(comms[r]));
}

void destroy_all(ncclComm_t *comms, int size)
{
    for (int r = 0; r < size; r++)
        NCCL_OK(ncclCommDestroy(comms[r]));
}

ncclResult_t settle(ncclComm_t comm)
{
    ncclResult_t state = ncclInProgress;
    for (;; sleep_seconds(0.001)) {
        NCCL_OK(ncclCommGetAsyncError(comm, &state));
        if (state != ncclInProgress)
            return state;
    }
}

static void check_place(ncclComm_t comm, int rank, int size)
{
    int number = -1;
    CHECK(ncclCommUserRank(comm, &number) == ncclSuccess && number == rank);
    CHECK(ncclCommCount(comm, &number) == ncclSuccess && number == size);
}

void check_member(ncclComm_t comm, int rank, int size, int value, int sum)
{
    check_place(comm, rank, size);
    NCCL_OK(ncclAllReduce(&value, &value, 1, ncclInt, ncclSum, comm, NULL));
    CHECK(value == sum);
}

void check_members(ncclComm_t *comms, int size)
{
    int values[MAX_RANKS];
    NCCL_OK(ncclGroupStart());
    for (int r = 0; r < size; r++) {
        check_place(comms[r], r, size);
        values[r] = 1 << r;
        NCCL_OK(ncclAllReduce(&values[r], &values[r], 1, ncclInt, ncclSum, comms[r], NULL));
    }
    NCCL_OK(ncclGroupEnd());
    for (int r = 0; r < size; r++)
        CHECK(values[r] == (1 << size) - 1);
}
