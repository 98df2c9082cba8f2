/* All that a rank keeps for its GPU. */
#ifndef SLEY_DEVICE_ATTACHMENT_H
#define SLEY_DEVICE_ATTACHMENT_H

#include "comm/call.h"
#include "device/slab.h"

#include <sley/cuda.h>

/* What a rank tells the others when it attaches. */
struct sley_card {
    struct sley_gpu_facts facts;
    uint64_t process; /* equal only for threads of one process */
    int64_t staging_bytes, blocks;
    bool kernels;
    int32_t clique;
};

/* Device memory with a copy on every rank. */
struct sley_share {
    struct sley_share *next; /* among those that the attachment still has to release */
    struct sley_slab *slab;  /* this rank's copy */
    char *copies[];          /* each rank's, or null if it is out of reach */
};

/* A thread of the rank's own. */
struct sley_servant {
    bool started;
    pthread_t thread;
    atomic_bool stopping;
    struct sley_bell bell;
};

struct sley_bridge {
    struct sley_servant servant;
    pthread_mutex_t lock;                 /* guards the list */
    struct sley_gpu_errand *first, *last; /* those that are to run once, in order */
    struct sley_gpu_errand *kept;         /* those that graphs may run at any time */
    _Atomic int64_t expected;             /* both sorts */
    char *pinned;
    int64_t pinned_bytes;
    char *scratch; /* grows to the largest message */
    size_t scratch_bytes;
};

struct sley_attachment {
    struct sley_device_part part;
    sley_comm *comm;
    /* A duplicate, on which the bridge runs the host's algorithms when the GPU gets to them. A rank
     * leaves it once its kernels have ended. The two fail together. */
    sley_comm *inner;
    const struct sley_gpu *gpu;
    int device;
    struct sley_card *cards;

    /* The same on all ranks. */
    bool kernels;
    bool context_shared; /* two ranks are threads of a process on one GPU */
    int blocks, threads;
    int64_t staging_bytes;

    bool has_thread_peers;
    struct sley_share *arena, *shares;
    struct sley_fabric fabric;
    struct sley_fabric solo; /* of this rank alone, with lanes of its own */
    struct sley_slab *pinned;
    struct sley_board *board;

    void *side; /* a stream of its own */
    /* Events that keep its operations in call order: outside graphs, and within one capture. */
    void *last, *last_captured;
    uint64_t capture;

    struct sley_servant watch;
    struct sley_bridge bridge;
    struct sley_multiplier *multiplier;
};

sley_status sley_servant_start(struct sley_servant *servant, const char *name, void *(*run)(void *),
                               struct sley_attachment *self);

/* Returns whether it had been started. */
bool sley_servant_stop(struct sley_servant *servant);

/* Null if the rank has no GPU. */
static inline struct sley_attachment *sley_attachment_of(const sley_comm *comm)
{
    return (struct sley_attachment *)atomic_load(&comm->parts[SLEY_PART_DEVICE]);
}

/* The attachment of a rank that is to use a wrapped `stream`, which will then report its failure.
 */
sley_status sley_attachment_for(struct sley_attachment **self, sley_comm *comm,
                                sley_stream *stream);

/* Wait for its operations, but for those in graphs. From then on its end is no fault. */
sley_status sley_attachment_finalize(sley_comm *comm);

/* The host's side of the board. */
static inline int64_t sley_board_load(const int64_t *word)
{
    return __atomic_load_n(word, __ATOMIC_SEQ_CST);
}

static inline void sley_board_store(int64_t *word, int64_t value)
{
    __atomic_store_n(word, value, __ATOMIC_SEQ_CST);
}

#endif
