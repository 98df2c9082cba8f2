#include "device/share.h"

#include "base/log.h"
#include "base/memory.h"
#include "collective/flow.h"
#include "device/facts.h"

#include <stdlib.h>

struct address {
    char *pointer;
    struct sley_ipc_handle handle;
    bool exported;
};

sley_status sley_share_facts(const struct sley_call *call, void *all, size_t bytes)
{
    struct sley_flow flow = {.dst = all,
                             .src = (char *)all + call->comm->rank * bytes,
                             .in = sley_block_each(SLEY_FLOW_ALL, (int64_t)bytes),
                             .out = sley_one_block(SLEY_FLOW_ALL, (int64_t)bytes),
                             .longest = (int64_t)bytes};
    return sley_flow_run(call, &flow.request);
}

static bool is_near(const struct sley_attachment *self, int peer)
{
    return !self->comm->transport || sley_rankset_has(&self->comm->direct, peer);
}

static bool is_imported(const struct sley_attachment *self, int peer)
{
    return is_near(self, peer) && !sley_same_process(self, self->comm->rank, peer);
}

static void export_copy(const struct sley_attachment *self, struct address *address, char *memory)
{
    bool wanted = false;
    for (int peer = 0; peer < self->comm->size; peer++)
        wanted = wanted || is_imported(self, peer);
    address->pointer = memory;
    address->exported = wanted && self->gpu->export_memory(&address->handle, memory) == SLEY_OK;
    if (wanted && !address->exported)
        sley_log(SLEY_LOG_WARN, "other processes will reach GPU %d through the host: %s",
                 self->device, sley_last_error());
}

/* A peer that cannot be mapped is no error, since the host can carry its collectives. */
static char *map(const struct sley_attachment *self, const struct address *address, int peer)
{
    void *memory = address->pointer;
    int device = self->cards[peer].facts.device;
    sley_status st = SLEY_OK;
    if (!is_near(self, peer) || (is_imported(self, peer) && !address->exported))
        return NULL;
    if (is_imported(self, peer))
        st = self->gpu->import_memory(&memory, &address->handle);
    else if (device != self->device)
        st = self->gpu->reach(device);
    if (st != SLEY_OK)
        sley_log(SLEY_LOG_INFO, "rank %d reaches the GPU of rank %d through the host: %s",
                 self->comm->rank, peer, sley_last_error());
    return st == SLEY_OK ? memory : NULL;
}

static sley_status fill(struct sley_share *share, struct sley_attachment *self,
                        const struct sley_call *call, struct address *addresses, size_t bytes)
{
    const struct sley_gpu *gpu = self->gpu;
    sley_status st = sley_slab_take(&share->slab, gpu, self->device, bytes, false);
    if (st == SLEY_OK)
        st = gpu->clear(share->slab->memory, bytes, self->side);
    /* Before any peer learns where it is. */
    if (st == SLEY_OK)
        st = gpu->stream_wait(self->side);
    if (st != SLEY_OK)
        return st;
    export_copy(self, &addresses[self->comm->rank], share->slab->memory);
    st = sley_share_facts(call, addresses, sizeof *addresses);
    for (int peer = 0; st == SLEY_OK && peer < self->comm->size; peer++)
        share->copies[peer] = map(self, &addresses[peer], peer);
    return st;
}

sley_status sley_share_open(struct sley_share **share, struct sley_attachment *self,
                            const struct sley_call *call, size_t bytes)
{
    int ranks = self->comm->size;
    *share = sley_alloc(sizeof **share + ranks * sizeof(char *), "the addresses of device memory");
    if (!*share)
        return SLEY_ENOMEM;
    (*share)->next = self->shares;
    self->shares = *share;
    struct address *addresses = sley_alloc(ranks * sizeof *addresses, "handles of device memory");
    sley_status st = addresses ? fill(*share, self, call, addresses, bytes) : SLEY_ENOMEM;
    free(addresses);
    return st;
}

static void close_imports(struct sley_share *share, const struct sley_attachment *self)
{
    for (int peer = 0; peer < self->comm->size; peer++) {
        if (share->copies[peer] && is_imported(self, peer))
            self->gpu->close_import(share->copies[peer]);
        share->copies[peer] = NULL;
    }
}

sley_status sley_share_close(struct sley_share *share, struct sley_attachment *self,
                             const struct sley_call *call)
{
    /* CUDA wants every importer to let go before the owner frees. */
    close_imports(share, self);
    sley_status st = sley_exchange_sync(call);
    if (st != SLEY_OK)
        return st;
    struct sley_share **link = &self->shares;
    while (*link != share)
        link = &(*link)->next;
    *link = share->next;
    sley_slab_free(share->slab, self->gpu);
    free(share);
    /* Freeing waits for the GPU, so no peer may yet launch a kernel that waits for this rank. */
    return sley_exchange_sync(call);
}

void sley_shares_abandon(struct sley_attachment *self)
{
    bool imports = false;
    for (int peer = 0; self->shares && peer < self->comm->size; peer++)
        imports = imports || is_imported(self, peer);
    /* Graphs and one-sided work are not behind the rank's event, and may use the mappings. */
    if (imports && !self->has_thread_peers)
        self->gpu->synchronize();
    for (struct sley_share *share; (share = self->shares);) {
        self->shares = share->next;
        close_imports(share, self);
        sley_slab_retire(share->slab, self->inner);
        free(share);
    }
}
