/* Windows: memory that all ranks allocate together, and that each can reach on every other. */
#ifndef SLEY_WINDOW_H
#define SLEY_WINDOW_H

#include <sley/comm.h>
#include <sley/tensor.h>

typedef struct sley_window sley_window;

typedef struct sley_window_options {
    size_t size;    /* sizeof(sley_window_options) */
    int64_t memory; /* a sley_memory */
} sley_window_options;

/* Give every rank a zeroed, page-aligned copy of `bytes`. A collective, as described in
 * <sley/collective.h>: all ranks pass the same size. If memory runs out on any rank, all get
 * SLEY_ENOMEM and the communicator has failed. */
SLEY_API sley_status sley_window_create(sley_window **window, sley_comm *comm, size_t bytes,
                                        const sley_window_options *options);

/* Let this rank's queued and asynchronous transfers end, wait until every rank is done with the
 * window, and free it. A collective. The handle is gone whatever the status. Null is ignored. */
SLEY_API sley_status sley_window_destroy(sley_window *window);

/* The size of one copy, as it was asked for; 0 for a null handle. */
SLEY_API size_t sley_window_bytes(const sley_window *window);

/* A pointer to `rank`'s copy, or null if this rank has none. It always has one to its own.
 * Loads and stores through it are gets and puts, and are ordered as <sley/transfer.h> says. */
SLEY_API void *sley_window_data(const sley_window *window, int rank);

#endif
