/* Giving a rank its GPU, and taking it away again. */
#include "device/attachment.h"

#include "base/memory.h"
#include "base/options.h"
#include "base/settings.h"
#include "base/thread.h"
#include "comm/group.h"
#include "device/bridge.h"
#include "device/facts.h"
#include "device/load.h"
#include "device/multiplier.h"
#include "device/share.h"
#include "device/stream.h"
#include "device/watch.h"

#include <sley/comm_info.h>

#include <stdlib.h>
#include <string.h>

#define MIN_STAGING (INT64_C(1) << 20)
#define MAX_STAGING (INT64_C(1) << 30)
#define USUAL_STAGING (INT64_C(32) << 20)
#define USUAL_BLOCKS 32
#define BOARD_BYTES 4096

_Static_assert(sizeof(struct sley_board) <= BOARD_BYTES, "the bridge's buffer follows the board");
_Static_assert(sizeof(struct sley_arena) % 128 == 0, "lines and slots start on cache lines");

struct request {
    struct sley_card card;
    bool bind;
};

sley_status sley_servant_start(struct sley_servant *servant, const char *name, void *(*run)(void *),
                               struct sley_attachment *self)
{
    sley_status st = sley_thread_start(&servant->thread, name, run, self);
    servant->started = st == SLEY_OK;
    return st;
}

bool sley_servant_stop(struct sley_servant *servant)
{
    atomic_store(&servant->stopping, true);
    sley_bell_ring(&servant->bell);
    return servant->started && pthread_join(servant->thread, NULL) == 0;
}

static void release_gpu(struct sley_attachment *self)
{
    const struct sley_gpu *gpu = self->gpu;
    sley_shares_abandon(self);
    sley_multiplier_close(self);
    sley_slab_retire(self->pinned, NULL);
    if (self->side)
        gpu->stream_destroy(self->side);
    if (self->last)
        gpu->event_destroy(self->last);
    if (self->last_captured)
        gpu->event_destroy(self->last_captured);
}

static void detach(struct sley_part *part)
{
    struct sley_attachment *self = (struct sley_attachment *)part;
    const struct sley_gpu *gpu = self->gpu;
    bool entered = gpu->enter(self->device) == SLEY_OK;
    if (entered && self->last)
        gpu->event_wait(self->last);
    sley_bridge_close(self);
    sley_watch_stop(self);
    if (entered) {
        release_gpu(self);
        gpu->leave();
    }
    /* Peers that still wait for this rank now give up, so freeing does not wait for them. */
    sley_comm_destroy(self->inner);
    sley_slabs_count_threads(-self->has_thread_peers);
    sley_slabs_sweep(gpu);
    free(self->cards);
    free(self);
}

/* Settle what all ranks must have alike. Spinning blocks must all be resident at once, so they take
 * at most half of a GPU's multiprocessors, and leave the rest to the work that they wait for. */
static void agree(struct sley_attachment *self)
{
    const sley_comm *comm = self->comm;
    self->kernels = comm->size <= SLEY_FABRIC_RANKS && sley_comm_hosts(comm) == 1;
    self->staging_bytes = MAX_STAGING;
    self->blocks = SLEY_FABRIC_LANES;
    self->threads = SLEY_BLOCK_THREADS;
    for (int r = 0; r < comm->size; r++) {
        const struct sley_card *card = &self->cards[r];
        int room = card->facts.multiprocessors / (2 * sley_gpu_sharers(self, r));
        self->kernels = self->kernels && card->kernels;
        self->staging_bytes = sley_min(self->staging_bytes, card->staging_bytes);
        self->blocks = (int)sley_min(self->blocks, sley_min(card->blocks, sley_max(room, 1)));
        self->threads = (int)sley_min(self->threads, card->facts.block_threads);
        for (int other = 0; other < r; other++) {
            bool threads = sley_same_process(self, r, other);
            self->context_shared |= threads && sley_same_gpu(self, r, other);
            self->has_thread_peers |= threads && (r == comm->rank || other == comm->rank);
        }
    }
    sley_slabs_count_threads(self->has_thread_peers);
}

/* The arena, and behind it the lanes of this rank alone. */
static sley_status open_arena(struct sley_attachment *self, const struct sley_call *call)
{
    const sley_comm *comm = self->comm;
    int64_t places = self->kernels ? 2 * self->blocks * comm->size : 0;
    struct sley_fabric *fabric = &self->fabric;
    *fabric = (struct sley_fabric){
        .board = self->board,
        .rank = comm->rank,
        .ranks = comm->size,
        .slots_offset = (int64_t)sizeof(struct sley_arena) + places * SLEY_LINE_BYTES,
        .slot_units = self->staging_bytes / sley_max(places, 1) / SLEY_UNIT / 8 * 8};
    int64_t bytes = fabric->slots_offset + places * fabric->slot_units * SLEY_UNIT;
    sley_status st = sley_share_open(&self->arena, self, call, bytes + sizeof(struct sley_arena));
    if (st != SLEY_OK)
        return st;
    self->solo = (struct sley_fabric){.arenas = {self->arena->slab->memory + bytes},
                                      .board = self->board,
                                      .ranks = 1,
                                      .slot_units = INT32_MAX};

    struct sley_card *ours = &self->cards[comm->rank];
    for (int r = 0; self->kernels && r < comm->size; r++) {
        fabric->arenas[r] = self->arena->copies[r];
        ours->kernels = ours->kernels && fabric->arenas[r];
    }
    ours->clique = sley_gpu_clique(self);
    st = sley_share_facts(call, self->cards, sizeof *ours);
    for (int r = 0; r < comm->size; r++)
        self->kernels = self->kernels && self->cards[r].kernels;
    return st;
}

/* All that might wait for the GPU is done here, before any rank can launch a kernel. */
static sley_status equip(struct sley_attachment *self, const struct sley_call *call)
{
    const struct sley_gpu *gpu = self->gpu;
    sley_status st = sley_share_facts(call, self->cards, sizeof *self->cards);
    if (st != SLEY_OK)
        return st;
    agree(self);
    sley_slabs_sweep(gpu);
    int64_t bridged = self->staging_bytes / 4;
    st = gpu->load_kernels();
    if (st == SLEY_OK)
        st = gpu->stream_create(&self->side);
    if (st == SLEY_OK)
        st = gpu->event_create(&self->last);
    if (st == SLEY_OK)
        st = gpu->event_create(&self->last_captured);
    if (st == SLEY_OK)
        st = sley_slab_take(&self->pinned, gpu, self->device, BOARD_BYTES + bridged, true);
    if (st != SLEY_OK)
        return st;
    self->board = memset(self->pinned->memory, 0, BOARD_BYTES);
    st = sley_bridge_open(self, self->pinned->memory + BOARD_BYTES, bridged);
    return st == SLEY_OK ? open_arena(self, call) : st;
}

static sley_status open_inner(struct sley_attachment *self)
{
    char name[SLEY_MAX_NAME + 1] = "";
    sley_append(name, sizeof name, "%.*s/gpu", SLEY_MAX_NAME - 4, self->comm->control->name);
    sley_comm_options options = {sizeof options, .name = name, .nonblocking = SLEY_OFF,
                                 .check_pointers = SLEY_OFF};
    sley_status st = sley_comm_duplicate(&self->inner, self->comm, &options);
    if (st == SLEY_OK && sley_watch_start(self) != SLEY_OK)
        return sley_comm_fail_here(self->comm);
    return st;
}

static sley_status begin(struct sley_attachment **out, sley_comm *comm,
                         const struct sley_card *card)
{
    const struct sley_gpu *gpu = NULL;
    if (sley_attachment_of(comm))
        return sley_fail(SLEY_EINVAL, "the rank is already attached to GPU %d",
                         sley_attachment_of(comm)->device);
    struct sley_attachment *self = sley_alloc(sizeof *self, "a rank's GPU");
    struct sley_card *cards = sley_alloc(comm->size * sizeof *cards, "the ranks' GPUs");
    sley_status st = self && cards ? sley_gpu_enter(&gpu, card->facts.device) : SLEY_ENOMEM;
    if (st != SLEY_OK) {
        free(self);
        free(cards);
        return st;
    }
    cards[comm->rank] = *card;
    *self = (struct sley_attachment){.part = {{detach}, &sley_cuda_backend},
                                     .comm = comm,
                                     .gpu = gpu,
                                     .device = card->facts.device,
                                     .cards = cards};
    *out = self;
    return SLEY_OK;
}

static sley_status attach(sley_comm *comm, void *arg, bool cancelled)
{
    const struct request *request = arg;
    struct sley_attachment *self = NULL;
    sley_status st = begin(&self, comm, &request->card);
    if (st != SLEY_OK) {
        sley_call_skip(comm, SLEY_CALL_ATTACH_CUDA, sley_last_error());
        return st;
    }
    struct sley_call call;
    st = sley_call_begin(&call, comm, &(struct sley_stamp){.kind = SLEY_CALL_ATTACH_CUDA},
                         cancelled);
    if (st == SLEY_OK)
        st = sley_call_end(&call, equip(self, &call));
    self->gpu->leave();
    if (st == SLEY_OK)
        st = open_inner(self);
    if (st != SLEY_OK) {
        struct sley_error error = *sley_error_last();
        detach(&self->part.part);
        return sley_error_raise(&error);
    }
    atomic_store(&comm->parts[SLEY_PART_DEVICE], &self->part.part);
    return request->bind ? sley_gpu_bind(self) : SLEY_OK;
}

static sley_status read_request(struct request *request, int device, const sley_cuda_options *given)
{
    sley_cuda_options options;
    sley_status st = sley_options_read(&options, sizeof options, given, "sley_cuda_options");
    if (st != SLEY_OK)
        return st;
    if (sley_option_check("staging_bytes", options.staging_bytes, MIN_STAGING, MAX_STAGING) !=
            SLEY_OK ||
        sley_option_check("blocks", options.blocks, 1, SLEY_FABRIC_LANES) != SLEY_OK ||
        sley_option_check("kernels", options.kernels, SLEY_ON, SLEY_OFF) != SLEY_OK ||
        sley_option_check("bind", options.bind, SLEY_ON, SLEY_OFF) != SLEY_OK)
        return SLEY_EINVAL;
    request->card.staging_bytes = options.staging_bytes ? options.staging_bytes : USUAL_STAGING;
    request->card.blocks = options.blocks ? options.blocks : USUAL_BLOCKS;
    request->card.kernels = options.kernels != SLEY_OFF;
    request->bind =
        !sley_group_is_open() &&
        (options.bind ? options.bind == SLEY_ON : sley_setting_number(SLEY_SETTING_BIND));
    return sley_card_describe(&request->card, device);
}

sley_status sley_comm_attach_cuda(sley_comm *comm, int device, const sley_cuda_options *options)
{
    sley_status st = sley_comm_check(comm);
    if (st != SLEY_OK)
        return st;
    struct request request = {0};
    if (read_request(&request, device, options) != SLEY_OK)
        return sley_order_refuse(comm, NULL, SLEY_CALL_ATTACH_CUDA);
    return sley_order_submit(comm, NULL, attach, &request, sizeof request);
}

sley_status sley_attachment_for(struct sley_attachment **self, sley_comm *comm, sley_stream *stream)
{
    struct sley_cuda_stream *wrapper = sley_cuda_stream(stream);
    *self = sley_attachment_of(comm);
    if (!*self)
        return sley_fail(SLEY_EINVAL, "a CUDA stream needs sley_comm_attach_cuda() first");
    if (wrapper->device != (*self)->device)
        return sley_fail(SLEY_EINVAL, "the stream is on GPU %d, but the rank's is %d",
                         wrapper->device, (*self)->device);
    /* Release, paired with the load in stream_wait(): who sees the handle sees its serial. */
    atomic_store_explicit(&wrapper->serial, comm->serial, memory_order_relaxed);
    atomic_store_explicit(&wrapper->comm, comm, memory_order_release);
    return SLEY_OK;
}

sley_status sley_attachment_finalize(sley_comm *comm)
{
    const struct sley_attachment *self = sley_attachment_of(comm);
    sley_status st = self->gpu->enter(self->device);
    if (st == SLEY_OK) {
        st = self->gpu->event_wait(self->last);
        self->gpu->leave();
    }
    atomic_store(&sley_comm_member(self->inner, comm->rank)->excused, true);
    return st == SLEY_OK ? st : sley_comm_fail_here(comm);
}
