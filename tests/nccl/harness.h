/* Ranks that know only NCCL's interface. <nccl.h> is NVIDIA's own wherever the build finds it. */
#ifndef TEST_NCCL_HARNESS_H
#define TEST_NCCL_HARNESS_H

#include "support/ranks.h"

#include <nccl.h>

#if NCCL_VERSION_CODE < 22900 && !defined(SLEY_NCCL_H)
ncclResult_t ncclCommGetUniqueId(ncclComm_t comm, ncclUniqueId *id);
ncclResult_t ncclCommGrow(ncclComm_t comm, int size, const ncclUniqueId *id, int rank,
                          ncclComm_t *child, ncclConfig_t *config);
ncclResult_t ncclWinGetUserPtr(ncclComm_t comm, ncclWindow_t window, void **data);
#endif

#define MAX_RANKS 4

#define NCCL_OK(call) CHECK((call) == ncclSuccess)
/* The call gives `result`, and ncclGetLastError() contains `text`. */
#define NCCL_FAILS(call, result, text) CHECK((call) == (result) && last_error_has(text))

bool last_error_has(const char *text);

struct place {
    ncclComm_t comm; /* destroyed afterwards; a rank that ends it sets this to null */
    int rank, size;
    void *arg;
};

typedef void place_fn(struct place *place);

/* Make a communicator, and run `fn` on every rank. Rank processes may die as in run_processes(). */
void on_threads(int size, place_fn *fn, void *arg);
void on_processes(int size, place_fn *fn, void *arg);

/* Start all the ranks of a communicator from this thread, without blocking. */
void start_nonblocking(ncclComm_t *comms, int size);
void destroy_all(ncclComm_t *comms, int size);

/* Poll until nothing is in progress, and give the state. */
ncclResult_t settle(ncclComm_t comm);

/* Check the rank's place, and that an allreduce of `value` gives `sum`. */
void check_member(ncclComm_t comm, int rank, int size, int value, int sum);

/* The same for all the ranks at once, in a group. */
void check_members(ncclComm_t *comms, int size);

#endif
