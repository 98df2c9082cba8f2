/* Allocation, registration and windows. A window is only a registration: without NCCL's device
 * interface, no peer has a way to reach it. */
#include "device.h"

#include <stdlib.h>

#define WINDOW_FLAGS 0xf /* all are hints */

static struct nccl_records allocations = {.lock = PTHREAD_MUTEX_INITIALIZER};

static sley_status release(const struct nccl_record *allocation)
{
    if (!allocation->on_host)
        return sley_cuda_free(allocation->data);
    free(allocation->data);
    return SLEY_OK;
}

static sley_status allocate(void **data, size_t bytes)
{
    int device = nccl_device_current();
    struct nccl_record record = {.kind = NCCL_RECORD_ALLOCATION, .on_host = device < 0};
    sley_status st = SLEY_OK;
    if (!record.on_host)
        st = sley_cuda_alloc(&record.data, device, bytes);
    else if (posix_memalign(&record.data, NCCL_WIN_REQUIRED_ALIGNMENT, bytes ? bytes : 1) != 0)
        st = sley_fail(SLEY_ENOMEM, "cannot allocate %zu bytes", bytes);
    if (st != SLEY_OK)
        return st;
    record.key = (uintptr_t)record.data;
    st = nccl_records_add(&allocations, &record);
    if (st == SLEY_OK)
        *data = record.data;
    else
        release(&record);
    return st;
}

ncclResult_t ncclMemAlloc(void **data, size_t bytes)
{
    return nccl_result(data ? allocate(data, bytes) : NCCL_REQUIRE(data));
}
NCCL_ALIAS(ncclMemAlloc);

/* Like NCCL, this takes what cudaMalloc() gave, too. */
ncclResult_t ncclMemFree(void *data)
{
    struct nccl_record record = {.kind = NCCL_RECORD_ALLOCATION, .key = (uintptr_t)data};
    if (nccl_records_take(&allocations, &record))
        return nccl_result(release(&record));
    if (!data || sley_pointer_memory(data, NULL) == SLEY_MEMORY_CUDA)
        return nccl_result(sley_cuda_free(data));
    return nccl_result(NCCL_INVALID("%p is not from ncclMemAlloc, or has been freed", data));
}
NCCL_ALIAS(ncclMemFree);

static sley_status deregister(struct nccl_rank *rank, const struct nccl_record *record)
{
    if (!record->on_host)
        return SLEY_OK;
    return sley_comm_deregister(atomic_load(&rank->comm), record->data, record->bytes,
                                SLEY_ACCESS_READ_WRITE);
}

/* Device memory needs no registration, and is only recorded. */
static sley_status enrol(struct nccl_rank *rank, struct nccl_record *record)
{
    record->on_host =
        record->bytes > 0 && sley_pointer_memory(record->data, NULL) == SLEY_MEMORY_HOST;
    sley_status st = SLEY_OK;
    if (record->on_host)
        st = sley_comm_register(atomic_load(&rank->comm), record->data, record->bytes,
                                SLEY_ACCESS_READ_WRITE);
    if (st != SLEY_OK)
        return st;
    st = nccl_records_add(&rank->records, record);
    if (st != SLEY_OK)
        deregister(rank, record);
    return st;
}

static sley_status add(void **handle, ncclComm_t comm, struct nccl_record record)
{
    struct nccl_rank *rank = NULL;
    sley_status st = handle ? nccl_rank_enter(&rank, comm) : NCCL_REQUIRE(handle);
    if (st == SLEY_OK)
        st = enrol(rank, &record);
    if (st == SLEY_OK)
        *handle = (void *)record.key; // NOLINT(performance-no-int-to-ptr)
    nccl_rank_release(rank);
    return st;
}

static sley_status fail_unknown(enum nccl_record_kind kind)
{
    return NCCL_MISUSE("the %s is not this communicator's, or has been deregistered",
                       kind == NCCL_RECORD_WINDOW ? "window" : "handle");
}

/* It cannot fail for the communicator's sake, since programs deregister after a finalize too. */
static sley_status drop(ncclComm_t comm, enum nccl_record_kind kind, const void *handle)
{
    struct nccl_rank *rank = NULL;
    struct nccl_record record = {.kind = kind, .key = (uintptr_t)handle};
    sley_status st = nccl_rank_enter(&rank, comm);
    if (st == SLEY_OK && handle && !nccl_records_take(&rank->records, &record))
        st = fail_unknown(kind);
    if (st == SLEY_OK)
        deregister(rank, &record);
    nccl_rank_release(rank);
    return st;
}

ncclResult_t ncclCommRegister(ncclComm_t comm, void *data, size_t bytes, void **handle)
{
    struct nccl_record record = {NCCL_RECORD_REGISTRATION, .data = data, .bytes = bytes};
    return nccl_result(add(handle, comm, record));
}
NCCL_ALIAS(ncclCommRegister);

ncclResult_t ncclCommDeregister(ncclComm_t comm, void *handle)
{
    return nccl_result(drop(comm, NCCL_RECORD_REGISTRATION, handle));
}
NCCL_ALIAS(ncclCommDeregister);

ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void *data, size_t bytes, ncclWindow_t *window,
                                    int flags)
{
    if (flags & ~WINDOW_FLAGS)
        return nccl_result(NCCL_INVALID("flags is %#x, which has bits of no NCCL_WIN flag", flags));
    struct nccl_record record = {NCCL_RECORD_WINDOW, .data = data, .bytes = bytes};
    void *handle = NULL;
    sley_status st = window ? add(&handle, comm, record) : NCCL_REQUIRE(window);
    if (st == SLEY_OK)
        *window = handle;
    return nccl_result(st);
}
NCCL_ALIAS(ncclCommWindowRegister);

ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t window)
{
    return nccl_result(drop(comm, NCCL_RECORD_WINDOW, window));
}
NCCL_ALIAS(ncclCommWindowDeregister);

ncclResult_t ncclWinGetUserPtr(ncclComm_t comm, ncclWindow_t window, void **data)
{
    struct nccl_rank *rank = NULL;
    struct nccl_record record = {.kind = NCCL_RECORD_WINDOW, .key = (uintptr_t)window};
    sley_status st = data ? nccl_rank_hold(&rank, comm) : NCCL_REQUIRE(data);
    if (st == SLEY_OK && !nccl_records_find(&rank->records, &record))
        st = fail_unknown(record.kind);
    if (st == SLEY_OK)
        *data = record.data;
    nccl_rank_release(rank);
    return nccl_result(st);
}
NCCL_ALIAS(ncclWinGetUserPtr);
