/* What the network transport does with each message that arrives. */
#include "transport/message.h"

#include "base/error.h"
#include "base/fence.h"
#include "base/trace.h"
#include "base/util.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* The thread may be any that waits, so its own last error is kept. */
static void refuse(struct sley_network *self, int from, struct sley_target target, size_t bytes)
{
    struct sley_error callers = *sley_error_last();
    if (target.staging_bytes > 0 && target.offset >= 0 &&
        target.offset <= target.staging_bytes - (int64_t)bytes) {
        sley_fail(SLEY_ENOMEM, "rank %d cannot map %" PRId64 " bytes of staging for rank %d",
                  self->owner.rank, target.staging_bytes, from);
        sley_rankset_add(&sley_error_last()->ranks, self->owner.rank);
    } else {
        sley_fail(SLEY_EPEER,
                  "rank %d reached for %zu bytes at offset %" PRId64
                  ", which lie outside the windows of rank %d",
                  from, bytes, target.offset, self->owner.rank);
        sley_rankset_add(&sley_error_last()->ranks, from);
    }
    self->peers[from].refused = true;
    self->owner.refused(self->owner.landing.arg);
    sley_error_raise(&callers);
}

/* Null if the range is refused. */
static void *locate(struct sley_network *self, const struct sley_header *header,
                    struct sley_target target, size_t bytes, size_t alignment)
{
    void *address = sley_exposure_find(&self->exposure, target, bytes);
    if (address && alignment > 0 && ((uintptr_t)address | bytes) % alignment == 0)
        return address;
    refuse(self, header->envelope.from, target, bytes);
    return NULL;
}

static bool land_put(struct sley_network *self, const struct sley_header *header,
                     const void *payload, size_t bytes)
{
    void *dst = bytes > 0 ? locate(self, header, header->data, bytes, 1) : NULL;
    if (dst)
        memcpy(dst, payload, bytes);
    return dst || bytes == 0;
}

void sley_network_catch(struct sley_transport *transport, const struct sley_catch *catcher)
{
    sley_node_lock();
    ((struct sley_network *)transport)->catcher = catcher;
    sley_node_unlock();
}

static bool is_caught(struct sley_network *self, const struct sley_header *header,
                      const void *payload, size_t bytes)
{
    int64_t word = 0;
    return self->catcher &&
           !__builtin_add_overflow(header->word.copy_offset, header->word.offset, &word) &&
           self->catcher->take(self->catcher, word, header->value, payload, bytes);
}

static void land_signal(struct sley_network *self, const struct sley_header *header)
{
    /* It would announce data that is not there, to a wait that has not yet seen the failure. */
    if (self->peers[header->envelope.from].refused)
        return;
    _Atomic uint64_t *word = locate(self, header, header->word, sizeof *word, sizeof *word);
    if (!word)
        return;
    /* Sequentially consistent, as in sley_region_signal(). */
    if (header->envelope.kind == SLEY_MESSAGE_POST_ADD)
        atomic_fetch_add(word, header->value);
    else
        atomic_store(word, header->value);
    self->owner.landing.wake(self->owner.landing.arg, self->owner.rank);
}

static void add_at(struct sley_network *self, const struct sley_header *header, void *dst,
                   int64_t offset, const void *src, size_t bytes)
{
    struct sley_remote place = {
        .peer = self->owner.rank, .address = dst, .offset = header->data.copy_offset + offset};
    self->owner.landing.add(self->owner.landing.arg, place, src, bytes, header->envelope.detail);
}

static void land_add(struct sley_network *self, const struct sley_header *header,
                     const void *payload, size_t bytes)
{
    sley_dtype dtype = header->envelope.detail;
    void *dst = locate(self, header, header->data, bytes, sley_dtype_size(dtype));
    if (dst)
        add_at(self, header, dst, header->data.offset, payload, bytes);
}

/* Read a stripe that may have no more than `room` bytes, and find its first run; or refuse it. */
static char *locate_stripe(struct sley_network *self, const struct sley_header *header,
                           struct sley_stripe *stripe, const char *wire, int64_t room)
{
    memcpy(stripe, wire, sizeof *stripe);
    sley_dtype dtype = header->envelope.detail;
    int64_t size = dtype ? (int64_t)sley_dtype_size(dtype) : 1;
    int64_t reach = 0;
    struct sley_target target = header->data;
    target.offset = stripe->offset;
    if (size == 0 || stripe->run < 1 || stripe->count < 1 || stripe->count > room / stripe->run ||
        stripe->offset < 0 || (stripe->run | stripe->step) % size != 0 ||
        __builtin_mul_overflow(stripe->count - 1, stripe->step, &reach) || reach == INT64_MIN) {
        refuse(self, header->envelope.from, target, SIZE_MAX / 2);
        return NULL;
    }
    target.offset += sley_min(reach, 0);
    char *low = locate(self, header, target, (size_t)llabs(reach) + stripe->run, size);
    return low ? low - sley_min(reach, 0) : NULL;
}

static void land_stripes(struct sley_network *self, const struct sley_header *header,
                         const char *payload, size_t bytes)
{
    struct sley_stripe stripe;
    if (header->value > bytes / sizeof stripe)
        return;
    const char *list = payload + bytes - header->value * sizeof stripe;
    for (uint64_t i = 0; i < header->value; i++) {
        char *dst = locate_stripe(self, header, &stripe, list + i * sizeof stripe, list - payload);
        if (!dst)
            return;
        for (int64_t row = 0; row < stripe.count; row++, payload += stripe.run) {
            int64_t at = row * stripe.step;
            if (header->envelope.detail)
                add_at(self, header, dst + at, stripe.offset + at, payload, stripe.run);
            else
                memcpy(dst + at, payload, stripe.run);
        }
    }
}

static void serve_stripes(struct sley_network *self, const struct sley_header *header,
                          const char *list, size_t list_bytes)
{
    int64_t room = (int64_t)sley_node_max_payload();
    char *packed = malloc(room);
    if (!packed) {
        refuse(self, header->envelope.from, (struct sley_target){.staging_bytes = room}, room);
        return;
    }
    int64_t bytes = 0;
    bool good = true;
    struct sley_stripe stripe;
    for (size_t at = 0; good && at + sizeof stripe <= list_bytes; at += sizeof stripe) {
        const char *src = locate_stripe(self, header, &stripe, list + at, room - bytes);
        good = src;
        for (int64_t row = 0; good && row < stripe.count; row++, bytes += stripe.run)
            memcpy(packed + bytes, src + row * stripe.step, stripe.run);
    }
    struct sley_header reply = {.envelope.kind = SLEY_MESSAGE_REPLY, .value = header->value};
    if (good)
        sley_network_send(self, header->envelope.from, &reply, packed, bytes, false);
    free(packed);
}

static void serve_get(struct sley_network *self, const struct sley_header *header)
{
    size_t bytes = (size_t)header->word.offset;
    const char *src = locate(self, header, header->data, bytes, 1);
    struct sley_header reply = {.envelope.kind = SLEY_MESSAGE_REPLY, .value = header->value};
    size_t most = sley_node_max_payload();
    for (size_t done = 0; src && done < bytes; done += most)
        sley_network_send(self, header->envelope.from, &reply, src + done,
                          sley_min((int64_t)most, (int64_t)(bytes - done)), true);
}

static void land_reply(struct sley_network *self, const struct sley_header *header,
                       const void *payload, size_t bytes)
{
    struct sley_get *get = self->gets;
    while (get && get->number != header->value)
        get = get->next;
    if (!get || bytes > get->bytes - atomic_load(&get->landed))
        return; /* it has given up */
    memcpy(get->dst + atomic_load(&get->landed), payload, bytes);
    if (atomic_fetch_add(&get->landed, bytes) + bytes == get->bytes)
        self->owner.landing.wake(self->owner.landing.arg, self->owner.rank);
}

void sley_network_land_offload(struct sley_offload *offload, const char *failure)
{
    const struct sley_network_owner *owner = &((struct sley_network *)offload->transport)->owner;
    if (!failure) {
        atomic_store(offload->word, offload->value);
        owner->landing.wake(owner->landing.arg, owner->rank);
        return;
    }
    struct sley_error callers = *sley_error_last();
    sley_fail(SLEY_ESYSTEM, "the network failed to reduce for rank %d: %s", owner->rank, failure);
    sley_rankset_add(&sley_error_last()->ranks, owner->rank);
    owner->refused(owner->landing.arg);
    sley_error_raise(&callers);
}

/* One event covers the messages of a post, or the puts that a signal or a flush follows. */
static void trace_arrival(struct sley_network *self, const struct sley_header *header, size_t bytes,
                          int64_t start_ns)
{
    struct sley_peer *peer = &self->peers[header->envelope.from];
    int kind = header->envelope.kind;
    if (kind == SLEY_MESSAGE_NOTICE)
        return;
    if (peer->arriving_bytes == 0)
        peer->arriving_ns = start_ns;
    peer->arriving_bytes += (int64_t)bytes;
    if (kind == SLEY_MESSAGE_PUT || kind == SLEY_MESSAGE_ADD || peer->arriving_bytes == 0)
        return;
    sley_trace_add(&(struct sley_trace_event){self->owner.first_rank,
                                              1 + header->envelope.from,
                                              "transfer",
                                              "receive",
                                              peer->arriving_ns,
                                              {{"bytes", peer->arriving_bytes}}});
    peer->arriving_bytes = 0;
}

void sley_network_land(struct sley_port *port, const void *given, const void *payload, size_t bytes)
{
    struct sley_network *self = sley_network_of(port);
    const struct sley_header *header = given;
    int from = header->envelope.from;
    if (from >= self->owner.size)
        return;
    self->peers[from].heard = true;
    /* The link's order is all that a sender's fence and flush rest on. Arm could show this
     * thread's copies, and its answer to a flush, in another. */
    sley_fence_release();
    int64_t traced_ns = sley_trace_start();
    switch (header->envelope.kind) {
    case SLEY_MESSAGE_PUT:
        land_put(self, header, payload, bytes);
        break;
    case SLEY_MESSAGE_ADD:
        land_add(self, header, payload, bytes);
        break;
    case SLEY_MESSAGE_POST_SET:
    case SLEY_MESSAGE_POST_ADD:
        if (is_caught(self, header, payload, bytes) || land_put(self, header, payload, bytes))
            land_signal(self, header);
        break;
    case SLEY_MESSAGE_PUT_STRIPES:
        land_stripes(self, header, payload, bytes);
        break;
    case SLEY_MESSAGE_GET_STRIPES:
        serve_stripes(self, header, payload, bytes);
        break;
    case SLEY_MESSAGE_GET:
        serve_get(self, header);
        break;
    case SLEY_MESSAGE_REPLY:
        land_reply(self, header, payload, bytes);
        break;
    case SLEY_MESSAGE_FLUSH:
        sley_network_send(
            self, from,
            &(struct sley_header){.envelope.kind = SLEY_MESSAGE_FLUSHED, .value = header->value},
            NULL, 0, false);
        break;
    case SLEY_MESSAGE_FLUSHED:
        atomic_store(&self->peers[from].flushed, header->value);
        self->owner.landing.wake(self->owner.landing.arg, self->owner.rank);
        break;
    case SLEY_MESSAGE_NOTICE:
        self->owner.notice(self->owner.landing.arg, from, header->envelope.detail, payload, bytes);
        break;
    default:
        break;
    }
    if (traced_ns != 0)
        trace_arrival(self, header, bytes, traced_ns);
}
