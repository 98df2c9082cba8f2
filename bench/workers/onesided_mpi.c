/* MPI's fastest form: a window that it allocates itself, in one passive epoch for good. */
#include "onesided.h"

#include <mpi.h>
#include <stdatomic.h>
#include <string.h>

struct handles {
    MPI_Win window;
    int count;
    int remote_count;
    MPI_Datatype remote_type;
};

void window_open(struct transfer *transfer)
{
    struct handles *h = transfer->library = worker_alloc(sizeof *h);
    size_t bytes = sizeof(float) * transfer->rows * transfer->pitch;
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "alloc_shared_noncontig", "true"); /* lets it align each copy */
    MPI_Win_allocate((MPI_Aint)bytes, 1, info, MPI_COMM_WORLD, &transfer->own, &h->window);
    MPI_Info_free(&info);
    memset(transfer->own, 0, bytes);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, h->window);
    h->count = h->remote_count = transfer->rows * transfer->cols;
    h->remote_type = MPI_FLOAT;
    if (transfer->rows > 1) {
        MPI_Type_vector(transfer->rows, transfer->cols, transfer->pitch, MPI_FLOAT,
                        &h->remote_type);
        MPI_Type_commit(&h->remote_type);
        h->remote_count = 1;
    }
}

void window_close(struct transfer *transfer)
{
    struct handles *h = transfer->library;
    if (h->remote_type != MPI_FLOAT)
        MPI_Type_free(&h->remote_type);
    MPI_Win_unlock_all(h->window);
    MPI_Win_free(&h->window);
}

void window_sync(const struct transfer *transfer)
{
    const struct handles *h = transfer->library;
    MPI_Win_sync(h->window);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_sync(h->window);
}

void window_get(const struct transfer *transfer)
{
    const struct handles *h = transfer->library;
    MPI_Get(transfer->local, h->count, MPI_FLOAT, 1, 0, h->remote_count, h->remote_type, h->window);
    MPI_Win_flush_local(1, h->window);
}

void window_put(const struct transfer *transfer)
{
    const struct handles *h = transfer->library;
    MPI_Put(transfer->local, h->count, MPI_FLOAT, 1, 0, h->remote_count, h->remote_type, h->window);
    MPI_Win_flush(1, h->window);
}

void window_add(const struct transfer *transfer)
{
    const struct handles *h = transfer->library;
    MPI_Accumulate(transfer->local, h->count, MPI_FLOAT, 1, 0, h->remote_count, h->remote_type,
                   MPI_SUM, h->window);
    MPI_Win_flush(1, h->window);
}

void window_signal(const struct transfer *transfer, int peer, int64_t value)
{
    const struct handles *h = transfer->library;
    MPI_Put(&value, 1, MPI_INT64_T, peer, 0, 1, MPI_INT64_T, h->window);
    MPI_Win_flush(peer, h->window);
}

/* Mostly plain loads, with a call now and then for an MPI that needs the target's progress. */
void window_await(const struct transfer *transfer, int peer, int64_t value)
{
    for (unsigned spins = 1; atomic_load((_Atomic int64_t *)transfer->own) != value; spins++) {
        if (spins % 1024 == 0)
            MPI_Iprobe(peer, 0, MPI_COMM_WORLD, &(int){0}, MPI_STATUS_IGNORE);
    }
}
