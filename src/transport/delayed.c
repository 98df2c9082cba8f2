/* The test transport: see sley_delayed_open(). */
#include "transport/transport.h"

#include "base/fence.h"
#include "base/memory.h"
#include "base/thread.h"
#include "base/util.h"
#include "base/wait.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#define MAX_DELAY_NS 40000
#define MAX_MESSAGE_BYTES 65536
#define MAX_IN_FLIGHT 256
#define EVERY_PEER (-1)

enum kind {
    PUT,
    PUT_ADD,
    SIGNAL_SET,
    SIGNAL_ADD,
    FENCE
};

struct message {
    struct message *next;
    enum kind kind;
    sley_dtype dtype; /* of a PUT_ADD */
    struct sley_remote to;
    uint64_t value; /* a put's length, or a signal's operand */
    char payload[];
};

struct delayed {
    struct sley_transport base;
    struct sley_landing landing;
    uint64_t random; /* the courier's */
    pthread_t courier;
    _Atomic(struct message *) outbox; /* newest first */
    _Atomic uint64_t sent, landed;
    atomic_bool closing;
    struct sley_bell work, progress;
};

static void land(struct delayed *self, struct message *message)
{
    void *address = message->to.address;
    switch (message->kind) {
    case PUT:
        memcpy(address, message->payload, message->value);
        break;
    case PUT_ADD:
        self->landing.add(self->landing.arg, message->to, message->payload, message->value,
                          message->dtype);
        break;
    case SIGNAL_SET:
        atomic_store((_Atomic uint64_t *)address, message->value);
        self->landing.wake(self->landing.arg, message->to.peer);
        break;
    case SIGNAL_ADD:
        atomic_fetch_add((_Atomic uint64_t *)address, message->value);
        self->landing.wake(self->landing.arg, message->to.peer);
        break;
    case FENCE:
        sley_fence_release();
        break;
    }
    free(message);
}

/* Land the held puts for `peer`, or for EVERY_PEER, newest first. */
static void land_puts(struct delayed *self, struct message **held, int peer)
{
    while (*held) {
        struct message *message = *held;
        if (peer != EVERY_PEER && message->to.peer != peer) {
            held = &message->next;
            continue;
        }
        *held = message->next;
        land(self, message);
    }
}

static void dawdle(struct delayed *self)
{
    self->random = sley_mix(self->random, 0);
    if (self->random % 4 == 0)
        nanosleep(&(struct timespec){.tv_nsec = (long)(self->random / 4 % MAX_DELAY_NS)}, NULL);
}

/* Move the first message of one list to the front of another. */
static void move_first(struct message **from, struct message **to)
{
    struct message *message = *from;
    *from = message->next;
    message->next = *to;
    *to = message;
}

/* Hold each put back until a fence, or a signal to its peer, forces it out. */
static void deliver(struct delayed *self, struct message *newest)
{
    struct message *oldest = NULL;
    struct message *held = NULL;
    uint64_t count = 0;
    for (; newest; count++)
        move_first(&newest, &oldest);
    while (oldest) {
        if (oldest->kind == PUT || oldest->kind == PUT_ADD) {
            move_first(&oldest, &held);
            continue;
        }
        struct message *signal = oldest;
        oldest = signal->next;
        land_puts(self, &held, signal->to.peer);
        land(self, signal);
    }
    if (held)
        dawdle(self);
    land_puts(self, &held, EVERY_PEER);
    atomic_fetch_add(&self->landed, count);
    sley_bell_ring(&self->progress);
}

static bool has_work(void *arg)
{
    struct delayed *self = arg;
    return atomic_load(&self->outbox) || atomic_load(&self->closing);
}

static void *courier_main(void *arg)
{
    struct delayed *self = arg;
    for (;;) {
        sley_wait(&(struct sley_wait){
            .ready = has_work, .arg = self, .bell = &self->work, .patience = SLEY_WAIT_SLEEP});
        dawdle(self);
        struct message *newest = atomic_exchange(&self->outbox, NULL);
        if (!newest)
            return NULL;
        deliver(self, newest);
    }
}

static sley_status post(struct delayed *self, const struct message *header, const void *payload)
{
    uint64_t sent = atomic_load(&self->sent);
    if (sent > MAX_IN_FLIGHT)
        sley_wait_counter(&self->landed, sent - MAX_IN_FLIGHT, &self->progress, SLEY_WAIT_YIELD);
    size_t bytes = payload ? header->value : 0;
    struct message *message = sley_alloc(sizeof *message + bytes, "a message");
    if (!message)
        return SLEY_ENOMEM;
    *message = *header;
    if (payload)
        memcpy(message->payload, payload, bytes);
    /* Counted before it is queued, so that `sent` covers all that is ahead of any message. */
    atomic_fetch_add(&self->sent, 1);
    message->next = atomic_load(&self->outbox);
    while (!atomic_compare_exchange_weak(&self->outbox, &message->next, message)) {
    }
    sley_bell_ring(&self->work);
    return SLEY_OK;
}

static sley_status post_pieces(struct sley_transport *base, struct message *header, const char *src,
                               size_t bytes)
{
    sley_status st = SLEY_OK;
    for (size_t done = 0; done < bytes && st == SLEY_OK; done += header->value) {
        header->value = sley_min(bytes - done, MAX_MESSAGE_BYTES);
        st = post((struct delayed *)base, header, src + done);
        header->to.address = (char *)header->to.address + header->value;
        header->to.offset += (int64_t)header->value;
    }
    return st;
}

static sley_status delayed_put(struct sley_transport *base, struct sley_remote dst, const void *src,
                               size_t bytes)
{
    return post_pieces(base, &(struct message){.kind = PUT, .to = dst}, src, bytes);
}

static sley_status delayed_add(struct sley_transport *base, struct sley_remote dst, const void *src,
                               size_t bytes, sley_dtype dtype)
{
    return post_pieces(base, &(struct message){.kind = PUT_ADD, .dtype = dtype, .to = dst}, src,
                       bytes);
}

static sley_status delayed_get(struct sley_transport *base, void *dst, struct sley_remote src,
                               size_t bytes)
{
    (void)base;
    memcpy(dst, src.address, bytes);
    return SLEY_OK;
}

static sley_status delayed_signal(struct sley_transport *base, struct sley_remote word,
                                  uint64_t value, bool add)
{
    struct message header = {.kind = add ? SIGNAL_ADD : SIGNAL_SET, .to = word, .value = value};
    return post((struct delayed *)base, &header, NULL);
}

static sley_status delayed_post(struct sley_transport *base, const struct sley_post *both)
{
    sley_status st = delayed_put(base, both->dst, both->src, both->bytes);
    return st == SLEY_OK ? delayed_signal(base, both->word, both->value, both->add) : st;
}

static sley_status delayed_fence(struct sley_transport *base)
{
    struct message header = {.kind = FENCE, .to.peer = EVERY_PEER};
    return post((struct delayed *)base, &header, NULL);
}

static sley_status delayed_settle(struct sley_transport *base)
{
    struct delayed *self = (struct delayed *)base;
    sley_wait_counter(&self->landed, atomic_load(&self->sent), &self->progress, SLEY_WAIT_YIELD);
    return SLEY_OK;
}

static sley_status delayed_flush(struct sley_transport *base, const struct sley_flush_scope *only,
                                 int64_t timeout_us)
{
    (void)only, (void)timeout_us; /* its courier depends on no peer */
    return delayed_settle(base);
}

static void delayed_close(struct sley_transport *base)
{
    struct delayed *self = (struct delayed *)base;
    atomic_store(&self->closing, true);
    sley_bell_ring(&self->work);
    pthread_join(self->courier, NULL);
    free(self);
}

sley_status sley_delayed_open(struct sley_transport **transport, uint64_t seed,
                              struct sley_landing landing)
{
    struct delayed *self = sley_alloc(sizeof *self, "the test transport");
    if (!self)
        return SLEY_ENOMEM;
    self->base = (struct sley_transport){.name = "test",
                                         .put = delayed_put,
                                         .add = delayed_add,
                                         .get = delayed_get,
                                         .signal = delayed_signal,
                                         .post = delayed_post,
                                         .fence = delayed_fence,
                                         .flush = delayed_flush,
                                         .settle = delayed_settle,
                                         .close = delayed_close};
    self->landing = landing;
    self->random = seed;
    sley_status st = sley_thread_start(&self->courier, "sley-courier", courier_main, self);
    if (st != SLEY_OK) {
        free(self);
        return st;
    }
    *transport = &self->base;
    return SLEY_OK;
}
