/* The sending half of the network transport. A link keeps its order, so a fence is nothing. */
#include "transport/message.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/util.h"

#include <stdlib.h>
#include <string.h>

/* A put up to this long is copied, so that it need not wait for the link. */
#define COPIED_BYTES 8192
/* A link with this many sends pending is left to drain. */
#define MAX_PENDING 256

void sley_network_send(struct sley_network *self, int rank, struct sley_header *header,
                       const void *payload, size_t bytes, bool lent)
{
    struct sley_peer *peer = &self->peers[rank];
    if (!peer->link)
        peer->link = sley_link_to(self->owner.address_of(self->owner.landing.arg, rank));
    if (!peer->link) {
        sley_rankset_add(&sley_error_last()->ranks, self->owner.rank);
        self->owner.refused(self->owner.landing.arg);
        return;
    }
    header->envelope.job = self->owner.job;
    header->envelope.to = (uint16_t)rank;
    header->envelope.from = (uint16_t)self->owner.rank;
    int kind = header->envelope.kind;
    size_t header_bytes =
        kind >= SLEY_MESSAGE_REPLY ? offsetof(struct sley_header, data) : sizeof *header;
    bool pending = sley_link_send(peer->link, header, header_bytes, payload, bytes, lent);
    if (!pending || kind > SLEY_MESSAGE_REPLY)
        return;
    if (peer->unsettled == 0)
        atomic_fetch_add(&self->unsettled, 1);
    peer->unsettled = 1 + atomic_load(&peer->link->drains);
    peer->lent = peer->lent || lent;
}

void sley_network_notify(struct sley_transport *base, int peer, int kind, const void *data,
                         size_t bytes)
{
    struct sley_header header = {
        .envelope = {.kind = SLEY_MESSAGE_NOTICE, .detail = (uint16_t)kind}};
    sley_node_lock();
    sley_network_send((struct sley_network *)base, peer, &header, data, bytes, false);
    sley_node_unlock();
}

void sley_network_owe(struct sley_transport *base, int peer)
{
    sley_node_lock();
    ((struct sley_network *)base)->peers[peer].sent++;
    sley_node_unlock();
}

const struct sley_node_link *sley_network_link(struct sley_transport *base, int peer)
{
    return ((struct sley_network *)base)->peers[peer].link;
}

bool sley_network_has_heard(struct sley_transport *base, int rank)
{
    struct sley_peer *peer = &((struct sley_network *)base)->peers[rank];
    bool heard = peer->heard;
    peer->heard = false;
    return heard;
}

static sley_status network_settle(struct sley_transport *base)
{
    return sley_network_settle_all((struct sley_network *)base, false);
}

static struct sley_target target_of(struct sley_remote remote)
{
    return (struct sley_target){remote.copy_offset, remote.staging ? remote.copy_bytes : 0,
                                remote.offset - remote.copy_offset};
}

/* Send `post` in as many messages of `kind` as it takes. The last one is of `last_kind`. */
static sley_status send_post(struct sley_network *self, const struct sley_post *post,
                             struct sley_envelope each, int last_kind)
{
    int rank = post->dst.peer;
    struct sley_peer *peer = &self->peers[rank];
    struct sley_header header = {each, post->value, target_of(post->dst), target_of(post->word)};
    bool lends = post->lent || post->bytes > COPIED_BYTES;
    bool flushed =
        last_kind == each.kind || !post->word.staging || (post->bytes > 0 && !post->dst.staging);
    size_t most = sley_node_max_payload() / SLEY_LINE * SLEY_LINE;
    size_t done = 0;
    sley_status st = SLEY_OK;
    do {
        size_t burst_end = post->lent ? post->bytes : done + SLEY_BURST_BYTES;
        sley_node_lock();
        do {
            size_t bytes = sley_min((int64_t)most, (int64_t)(post->bytes - done));
            const char *src = bytes > 0 ? (const char *)post->src + done : NULL;
            done += bytes;
            header.envelope.kind = (uint16_t)(done == post->bytes ? last_kind : each.kind);
            sley_network_send(self, rank, &header, src, bytes, lends && bytes > 0);
            header.data.offset += (int64_t)bytes;
        } while (done < post->bytes && done < burst_end);
        peer->sent++;
        peer->to_flush = flushed ? peer->sent : peer->to_flush;
        bool backlog = peer->link && atomic_load(&peer->link->pending) > MAX_PENDING;
        sley_node_unlock();
        if (!post->lent && (lends || backlog))
            st = sley_network_settle_peer(self, rank, false);
    } while (st == SLEY_OK && done < post->bytes);
    return st;
}

static sley_status network_put(struct sley_transport *base, struct sley_remote dst, const void *src,
                               size_t bytes)
{
    return send_post((struct sley_network *)base,
                     &(struct sley_post){.dst = dst, .src = src, .bytes = bytes},
                     (struct sley_envelope){.kind = SLEY_MESSAGE_PUT}, SLEY_MESSAGE_PUT);
}

static sley_status network_add(struct sley_transport *base, struct sley_remote dst, const void *src,
                               size_t bytes, sley_dtype dtype)
{
    return send_post(
        (struct sley_network *)base, &(struct sley_post){.dst = dst, .src = src, .bytes = bytes},
        (struct sley_envelope){.kind = SLEY_MESSAGE_ADD, .detail = dtype}, SLEY_MESSAGE_ADD);
}

static sley_status network_post(struct sley_transport *base, const struct sley_post *post)
{
    return send_post((struct sley_network *)base, post,
                     (struct sley_envelope){.kind = SLEY_MESSAGE_PUT},
                     post->add ? SLEY_MESSAGE_POST_ADD : SLEY_MESSAGE_POST_SET);
}

static sley_status network_signal(struct sley_transport *base, struct sley_remote word,
                                  uint64_t value, bool add)
{
    return network_post(base,
                        &(struct sley_post){.dst = word, .word = word, .value = value, .add = add});
}

static bool has_landed(void *arg)
{
    struct sley_get *get = arg;
    return atomic_load(&get->landed) == get->bytes;
}

/* Get `bytes` from `src`, or from `stripes` of its copy if that is not null. */
static sley_status get_burst(struct sley_network *self, void *dst, struct sley_remote src,
                             size_t bytes, const struct sley_stripes *stripes)
{
    sley_node_lock();
    struct sley_get get = {
        .next = self->gets, .number = ++self->gets_made, .dst = dst, .bytes = bytes};
    self->gets = &get;
    struct sley_header request = {.envelope.kind =
                                      stripes ? SLEY_MESSAGE_GET_STRIPES : SLEY_MESSAGE_GET,
                                  .value = get.number,
                                  .data = target_of(src),
                                  .word.offset = (int64_t)bytes};
    sley_network_send(self, src.peer, &request, stripes ? stripes->list : NULL,
                      stripes ? stripes->count * sizeof *stripes->list : 0, false);
    sley_node_unlock();
    sley_status st =
        self->owner.await(self->owner.landing.arg,
                          &(struct sley_network_wait){
                              .ready = has_landed, .arg = &get, .peer = src.peer, .what = "a get"});
    sley_node_lock();
    struct sley_get **link = &self->gets;
    while (*link != &get)
        link = &(*link)->next;
    *link = get.next;
    sley_node_unlock();
    return st;
}

static sley_status network_get(struct sley_transport *base, void *dst, struct sley_remote src,
                               size_t bytes)
{
    sley_status st = SLEY_OK;
    for (size_t done = 0; st == SLEY_OK && done < bytes; done += SLEY_BURST_BYTES) {
        st = get_burst((struct sley_network *)base, (char *)dst + done, src,
                       sley_min((int64_t)(bytes - done), SLEY_BURST_BYTES), NULL);
        src.offset += SLEY_BURST_BYTES;
    }
    return st;
}

static sley_status network_get_stripes(struct sley_transport *base, struct sley_remote copy,
                                       const struct sley_stripes *stripes)
{
    return get_burst((struct sley_network *)base, stripes->packed, copy, stripes->bytes, stripes);
}

static sley_status network_put_stripes(struct sley_transport *base, struct sley_remote copy,
                                       const struct sley_stripes *stripes, sley_dtype dtype)
{
    size_t list_bytes = stripes->count * sizeof *stripes->list;
    memcpy(stripes->packed + stripes->bytes, stripes->list, list_bytes);
    return send_post((struct sley_network *)base,
                     &(struct sley_post){.dst = copy,
                                         .src = stripes->packed,
                                         .bytes = stripes->bytes + list_bytes,
                                         .value = stripes->count},
                     (struct sley_envelope){.kind = SLEY_MESSAGE_PUT_STRIPES, .detail = dtype},
                     SLEY_MESSAGE_PUT_STRIPES);
}

static sley_status network_offload(struct sley_transport *base, struct sley_offload *offload)
{
    offload->reduction.group = ((struct sley_network *)base)->owner.job;
    offload->transport = base;
    offload->ended = sley_network_land_offload;
    return sley_node_offload(offload);
}

static sley_status network_fence(struct sley_transport *base)
{
    (void)base;
    return SLEY_OK;
}

static sley_status network_expose(struct sley_transport *base, struct sley_remote copy)
{
    struct sley_network *self = (struct sley_network *)base;
    sley_node_lock();
    sley_status st =
        sley_exposure_add(&self->exposure, copy.copy_offset, copy.address, copy.copy_bytes);
    sley_node_unlock();
    return st;
}

/* The replies to gets are lent from it. */
static void network_conceal(struct sley_transport *base, struct sley_remote copy)
{
    struct sley_network *self = (struct sley_network *)base;
    sley_node_lock();
    sley_exposure_remove(&self->exposure, copy.copy_offset);
    sley_node_unlock();
    sley_network_settle_all(self, true);
}

static void ignore(struct sley_port *port, const void *header, const void *payload, size_t bytes)
{
    (void)port, (void)header, (void)payload, (void)bytes;
}

static void network_close(struct sley_transport *base)
{
    struct sley_network *self = (struct sley_network *)base;
    sley_node_lock();
    self->port.received = ignore;
    sley_node_unlock();
    sley_network_settle_all(self, true);
    sley_port_close(&self->port);
    sley_exposure_clear(&self->exposure);
    free(self);
}

static void on_tick(struct sley_port *port)
{
    const struct sley_network_owner *owner = &sley_network_of(port)->owner;
    owner->tick(owner->landing.arg);
}

static void on_exiting(struct sley_port *port)
{
    const struct sley_network_owner *owner = &sley_network_of(port)->owner;
    owner->exiting(owner->landing.arg);
}

sley_status sley_network_open(struct sley_transport **transport, struct sley_node_address *address,
                              const struct sley_network_owner *owner,
                              const struct sley_interface *interface)
{
    struct sley_network *self =
        sley_alloc(sizeof *self + owner->size * sizeof *self->peers, "the network transport");
    if (!self)
        return SLEY_ENOMEM;
    self->owner = *owner;
    self->exposure =
        (struct sley_exposure){.segment = owner->segment, .staging_offset = owner->staging_offset};
    self->port = (struct sley_port){.job = owner->job,
                                    .rank = owner->rank,
                                    .received = sley_network_land,
                                    .tick = on_tick,
                                    .exiting = on_exiting};
    sley_status st = sley_port_open(&self->port, address, interface);
    if (st != SLEY_OK) {
        free(self);
        return st;
    }
    self->base = (struct sley_transport){
        .name = sley_node_plugin_name(),
        .put = network_put,
        .add = network_add,
        .get = network_get,
        .stripe_bytes = (int64_t)(sley_node_max_payload() / SLEY_LINE * SLEY_LINE -
                                  SLEY_MAX_STRIPES * sizeof(struct sley_stripe)),
        .put_stripes = network_put_stripes,
        .get_stripes = network_get_stripes,
        .signal = network_signal,
        .post = network_post,
        .offer = sley_node_offer(),
        .offload = network_offload,
        .recall = sley_node_recall,
        .fence = network_fence,
        .flush = sley_network_flush,
        .settle = network_settle,
        .expose = network_expose,
        .conceal = network_conceal,
        .close = network_close};
    sley_node_lock();
    *transport = &self->base;
    sley_node_unlock();
    return SLEY_OK;
}
