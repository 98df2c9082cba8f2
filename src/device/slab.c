#include "device/slab.h"

#include "base/memory.h"

#include <sley/comm_info.h>

#include <stdlib.h>

/* CUDA carves smaller allocations out of one such page, and would export the neighbours too. */
#define DEVICE_PAGE (2 << 20)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct sley_slab *retired;
static atomic_int thread_ranks;

void sley_slabs_count_threads(int change)
{
    atomic_fetch_add(&thread_ranks, change);
}

static bool is_quiet(struct sley_slab *slab)
{
    for (int r = sley_rankset_next(&slab->writers, 0); r >= 0;
         r = sley_rankset_next(&slab->writers, r + 1)) {
        if (!slab->control || !sley_member_gone(&slab->control->members[r]))
            return false;
    }
    return true;
}

/* Take a retired slab that nobody writes to. It is like `wanted`, unless that is null. */
static struct sley_slab *unretire(const struct sley_slab *wanted)
{
    pthread_mutex_lock(&lock);
    struct sley_slab **link = &retired;
    for (; *link; link = &(*link)->next) {
        bool fits =
            !wanted || ((*link)->bytes == wanted->bytes && (*link)->device == wanted->device &&
                        (*link)->pinned == wanted->pinned);
        if (fits && is_quiet(*link))
            break;
    }
    struct sley_slab *slab = *link;
    if (slab)
        *link = slab->next;
    pthread_mutex_unlock(&lock);
    if (slab && slab->control) {
        sley_segment_unmap(slab->segment, slab->control);
        sley_segment_release(slab->segment);
    }
    if (slab)
        *slab = (struct sley_slab){slab->memory, slab->bytes, slab->device, slab->pinned,
                                   .matmul = slab->matmul};
    return slab;
}

sley_status sley_slab_take(struct sley_slab **slab, const struct sley_gpu *gpu, int device,
                           size_t bytes, bool pinned)
{
    struct sley_slab wanted = {.bytes = pinned ? bytes : (size_t)sley_round_up(bytes, DEVICE_PAGE),
                               .device = device,
                               .pinned = pinned};
    *slab = unretire(&wanted);
    if (*slab)
        return SLEY_OK;
    struct sley_slab *made = sley_alloc(sizeof *made, "a record of device memory");
    if (!made)
        return SLEY_ENOMEM;
    void *memory = NULL;
    sley_status st = gpu->alloc(&memory, wanted.bytes, pinned);
    if (st != SLEY_OK) {
        free(made);
        return st;
    }
    *made = wanted;
    made->memory = memory;
    *slab = made;
    return SLEY_OK;
}

void sley_slab_free(struct sley_slab *slab, const struct sley_gpu *gpu)
{
    if (slab->matmul)
        gpu->matmul_destroy(slab->matmul);
    gpu->free(slab->memory, slab->pinned);
    free(slab);
}

/* If the control block cannot be kept, neither can the slab ever be known to be quiet. */
static void keep_witness(struct sley_slab *slab, const sley_comm *witness)
{
    int host = sley_comm_host_of(witness, witness->rank);
    for (int local = 0; local < sley_comm_local_size(witness, host); local++)
        sley_rankset_add(&slab->writers, sley_comm_rank_at(witness, host, local));
    void *control = NULL;
    if (sley_segment_map(witness->segment, &control, 0, sley_control_bytes(witness->size)) !=
        SLEY_OK)
        return;
    sley_segment_retain(witness->segment);
    slab->segment = witness->segment;
    slab->control = control;
}

void sley_slab_retire(struct sley_slab *slab, const sley_comm *witness)
{
    if (!slab)
        return;
    if (witness)
        keep_witness(slab, witness);
    pthread_mutex_lock(&lock);
    slab->next = retired;
    retired = slab;
    pthread_mutex_unlock(&lock);
}

void sley_slabs_sweep(const struct sley_gpu *gpu)
{
    for (struct sley_slab *slab; atomic_load(&thread_ranks) == 0 && (slab = unretire(NULL));) {
        if (gpu->enter(slab->device) != SLEY_OK) {
            free(slab); /* its memory went with the context */
            continue;
        }
        sley_slab_free(slab, gpu);
        gpu->leave();
    }
}
