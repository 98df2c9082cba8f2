#include "collective/courier.h"

#include "base/fence.h"
#include "collective/claim.h"
#include "collective/planner/caches.h"
#include "kernel/bypass.h"
#include "transport/pull.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define MOST_EARLY_MIB 64

/* The `total` of a letter that opens no message. */
#define CONTINUES (-1)
/* Its data is the number of the letter that opened the message that was pulled. */
#define RECEIPT (-2)

_Static_assert(sizeof(struct sley_pull) <= sizeof((struct sley_letter){0}).data,
               "it fits a letter");

static void courier_destroy(struct sley_part *part)
{
    struct sley_courier *courier = (struct sley_courier *)part;
    for (int peer = 0; peer < courier->mail.region.comm->size; peer++) {
        for (struct sley_early *early = courier->links[peer].early, *next; early; early = next) {
            next = early->next;
            free(early);
        }
    }
    sley_mail_close(&courier->mail);
    pthread_mutex_destroy(&courier->lock);
}

static sley_status courier_create(struct sley_part **part, sley_comm *comm)
{
    struct sley_mail mail = {0};
    sley_status st = sley_mail_open(&mail, comm);
    if (st != SLEY_OK)
        return st;
    struct sley_courier *courier = sley_part_alloc(
        comm, SLEY_PART_MAIL, sizeof *courier + comm->size * sizeof(struct sley_link), "messages");
    if (!courier) {
        sley_mail_close(&mail);
        return SLEY_ENOMEM;
    }
    courier->part.destroy = courier_destroy;
    courier->mail = mail;
    pthread_mutex_init(&courier->lock, NULL);
    courier->proof = sley_mix(comm->control->job.name, comm->rank);
    *part = &courier->part;
    return SLEY_OK;
}

sley_status sley_courier_get(sley_comm *comm, struct sley_courier **courier)
{
    struct sley_part *part = NULL;
    sley_status st = sley_comm_part(comm, &part, SLEY_PART_MAIL, courier_create);
    *courier = (struct sley_courier *)part;
    return st;
}

static struct sley_found find_tag(struct sley_message_list *list, int tag)
{
    struct sley_found found = sley_list_first(list);
    while (found.message && found.message->tag != tag)
        found = sley_list_after(found);
    return found;
}

static void activate(struct sley_courier *courier, int peer)
{
    if (!courier->links[peer].active)
        courier->active[courier->active_count++] = (uint16_t)peer;
    courier->links[peer].active = true;
}

static sley_status fail_differ(const struct sley_courier *courier,
                               const struct sley_message *message, const struct sley_letter *letter)
{
    sley_comm *comm = courier->mail.region.comm;
    sley_fail(SLEY_EMISMATCH,
              "rank %d sent %" PRId64 " x %s with tag %d, but rank %d expects %" PRId64 " x %s",
              message->peer, letter->total / (int64_t)sley_dtype_size(letter->dtype),
              sley_dtype_name(letter->dtype), message->tag, comm->rank,
              message->bytes / (int64_t)sley_dtype_size(message->dtype),
              sley_dtype_name(message->dtype));
    sley_rankset_add(&sley_error_last()->ranks, message->peer);
    sley_rankset_add(&sley_error_last()->ranks, comm->rank);
    return sley_control_fail(comm->control, comm->rank);
}

static void finish(struct sley_courier *courier, const struct sley_message *message)
{
    courier->unfinished--;
    if (message->sender)
        *message->sender = message->peer;
    --*message->unfinished;
}

/* Such a message's opening letter says where it lies, and has none of it. */
static bool can_be_pulled(const struct sley_courier *courier, const struct sley_message *message)
{
    return message->bytes >= SLEY_PULL_LEAST_BYTES &&
           sley_region_is_direct(&courier->mail.region, message->peer);
}

static bool pull(struct sley_courier *courier, const struct sley_message *message,
                 const struct sley_letter *letter)
{
    struct sley_link *link = &courier->links[message->peer];
    if (!courier->sends_much || link->pull_failed || !can_be_pulled(courier, message))
        return false;
    struct sley_pull source;
    memcpy(&source, letter->data, sizeof source);
    link->pull_failed = !sley_pull(message->data, &source, message->bytes);
    return !link->pull_failed;
}

static void absorb(struct sley_courier *courier, struct sley_message *message,
                   const struct sley_letter *letter, const void *data)
{
    bool streaming = sley_result_streams(courier->mail.region.comm, message->bytes);
    /* The letter's own line is polled, so a claim would not last. */
    if (letter->bytes > sizeof letter->data)
        sley_take_lines(message->data + message->done, data, letter->bytes, streaming);
    else if (letter->bytes > 0)
        memcpy(message->data + message->done, data, letter->bytes);
    if (streaming)
        sley_bypass_fence();
    message->done += letter->bytes;
    if (message->done == message->bytes)
        finish(courier, message);
}

/* A receive meets the opening letter `number` of `peer`. */
static sley_status match(struct sley_courier *courier, struct sley_message *message, int peer,
                         uint64_t number, const struct sley_letter *letter, const void *data)
{
    message->peer = peer;
    message->letter = number;
    if (letter->total != message->bytes || letter->dtype != message->dtype)
        return fail_differ(courier, message, letter);
    struct sley_link *link = &courier->links[peer];
    const sley_comm *comm = courier->mail.region.comm;
    if (pull(courier, message, letter)) {
        sley_list_append(&link->unsent, message);
        activate(courier, peer);
        /* A sender that gives up, and may then change the data, has failed the communicator. */
        sley_fence_all();
        sley_status st = sley_control_status(comm->control);
        return st == SLEY_OK ? sley_mail_connect(&courier->mail, &link->box, peer) : st;
    }
    sley_status st = SLEY_OK;
    if (letter->bytes < letter->total) {
        if (!link->matched.first)
            st = sley_mail_ask(&courier->mail, peer, number);
        sley_list_append(&link->matched, message);
        activate(courier, peer);
    }
    absorb(courier, message, letter, data);
    return st;
}

static int64_t early_size(const struct sley_letter *letter)
{
    return (int64_t)sizeof(struct sley_early) + letter->bytes;
}

static sley_status put_aside(struct sley_courier *courier, int peer,
                             const struct sley_letter *letter, const void *data)
{
    struct sley_link *link = &courier->links[peer];
    if (courier->early_bytes + early_size(letter) > MOST_EARLY_MIB << 20)
        return sley_fail(SLEY_ENOMEM,
                         "messages that no receive has asked for exceed the limit of %d MiB; the "
                         "latest is from rank %d, with tag %d",
                         MOST_EARLY_MIB, peer, letter->tag);
    struct sley_early *early = malloc(early_size(letter));
    if (!early)
        return sley_fail(SLEY_ENOMEM, "cannot allocate %" PRId64 " bytes for a message",
                         early_size(letter));
    courier->early_bytes += early_size(letter);
    *early = (struct sley_early){.number = link->box.taken + 1, .letter = *letter};
    memcpy(early->data, data, letter->bytes);
    *(link->early ? &link->last_early->next : &link->early) = early;
    link->last_early = early;
    return SLEY_OK;
}

/* Take out the oldest letter with `tag` that was put aside, if there is one. */
static struct sley_early *take_early(struct sley_link *link, int tag)
{
    struct sley_early *before = NULL;
    struct sley_early *early = link->early;
    for (; early && early->letter.tag != tag; early = early->next)
        before = early;
    if (!early)
        return NULL;
    *(before ? &before->next : &link->early) = early->next;
    if (early == link->last_early)
        link->last_early = before;
    return early;
}

static sley_status add_receive(struct sley_courier *courier, struct sley_message *message)
{
    int size = courier->mail.region.comm->size;
    bool any = message->peer == SLEY_ANY_PEER;
    if (any)
        courier->turn = (courier->turn + 1) % size;
    for (int i = 0; courier->early_bytes > 0 && i < (any ? size : 1); i++) {
        int peer = any ? (courier->turn + i) % size : message->peer;
        struct sley_early *early = take_early(&courier->links[peer], message->tag);
        if (!early)
            continue;
        sley_status st = match(courier, message, peer, early->number, &early->letter, early->data);
        courier->early_bytes -= early_size(&early->letter);
        free(early);
        return st;
    }
    if (!any)
        activate(courier, message->peer);
    sley_list_append(any ? &courier->wanted_from_any : &courier->links[message->peer].wanted,
                     message);
    return SLEY_OK;
}

sley_status sley_courier_add(struct sley_courier *courier, struct sley_message *message)
{
    message->position = courier->added++;
    courier->unfinished++;
    if (!message->sends)
        return add_receive(courier, message);
    struct sley_link *link = &courier->links[message->peer];
    courier->sends_much = courier->sends_much || message->bytes >= SLEY_PULL_LEAST_BYTES;
    sley_list_append(&link->unsent, message);
    activate(courier, message->peer);
    return sley_mail_connect(&courier->mail, &link->box, message->peer);
}

static struct sley_found find_offer(struct sley_link *link, uint64_t letter)
{
    struct sley_found found = sley_list_first(&link->offered);
    while (found.message && found.message->letter != letter)
        found = sley_list_after(found);
    return found;
}

/* The send that can go on: the one that the peer has asked for, or else the next to open. */
static struct sley_found next_send(struct sley_courier *courier, int peer)
{
    struct sley_link *link = &courier->links[peer];
    struct sley_found found =
        find_offer(link, link->offered.first ? sley_mail_asked(&courier->mail, peer) : 0);
    return found.message ? found : sley_list_first(&link->unsent);
}

static sley_status send_receipt(struct sley_courier *courier, const struct sley_message *message)
{
    struct sley_letter letter = {.total = RECEIPT, .bytes = sizeof message->letter};
    finish(courier, message);
    return sley_mail_send(&courier->mail, &courier->links[message->peer].box, message->peer,
                          &letter, &message->letter);
}

static sley_status send_letter(struct sley_courier *courier, struct sley_found found)
{
    struct sley_message *message = found.message;
    struct sley_link *link = &courier->links[message->peer];
    bool opens = found.list == &link->unsent;
    struct sley_letter letter = {
        .total = opens ? message->bytes : CONTINUES,
        .tag = message->tag,
        .bytes = (uint16_t)sley_min(message->bytes - message->done, courier->mail.letter_bytes),
        .dtype = message->dtype};
    if (opens && can_be_pulled(courier, message)) {
        const sley_comm *comm = courier->mail.region.comm;
        struct sley_pull source = {message->data, &courier->proof, courier->proof,
                                   sley_comm_member(comm, comm->rank)->pid};
        memcpy(letter.data, &source, sizeof source);
        letter.bytes = 0;
    }
    sley_status st = sley_mail_send(&courier->mail, &link->box, message->peer, &letter,
                                    opens ? message->data : message->data + message->done);
    message->done += letter.bytes;
    if (message->done == message->bytes) {
        finish(courier, sley_list_take(found));
    } else if (opens) {
        message->letter = link->box.sent;
        sley_list_append(&link->offered, sley_list_take(found));
    }
    return st;
}

static sley_status fail_stray(int peer)
{
    return sley_fail(SLEY_EPEER, "rank %d went on with a message that is not under way", peer);
}

static sley_status read_letter(struct sley_courier *courier, int peer,
                               const struct sley_letter *letter, const void *data)
{
    struct sley_link *link = &courier->links[peer];
    if (letter->total == RECEIPT) {
        uint64_t number;
        memcpy(&number, data, sizeof number);
        struct sley_found offer = find_offer(link, number);
        if (!offer.message)
            return fail_stray(peer);
        finish(courier, sley_list_take(offer));
        return SLEY_OK;
    }
    if (letter->total == CONTINUES) {
        struct sley_message *message = link->matched.first;
        if (!message)
            return fail_stray(peer);
        absorb(courier, message, letter, data);
        if (message->done < message->bytes)
            return SLEY_OK;
        sley_list_take(sley_list_first(&link->matched));
        return link->matched.first
                   ? sley_mail_ask(&courier->mail, peer, link->matched.first->letter)
                   : SLEY_OK;
    }
    struct sley_found found = find_tag(&link->wanted, letter->tag);
    struct sley_found any = find_tag(&courier->wanted_from_any, letter->tag);
    if (any.message && (!found.message || any.message->position < found.message->position))
        found = any;
    if (!found.message)
        return put_aside(courier, peer, letter, data);
    return match(courier, sley_list_take(found), peer, link->box.taken + 1, letter, data);
}

static sley_status step_link(struct sley_courier *courier, int peer, bool *moved)
{
    struct sley_link *link = &courier->links[peer];
    struct sley_found send = next_send(courier, peer);
    bool blocked = send.message && !sley_mail_has_room(&courier->mail, &link->box, peer);
    sley_status st = SLEY_OK;
    if (send.message && !blocked) {
        *moved = true;
        st = send.message->sends ? send_letter(courier, send)
                                 : send_receipt(courier, sley_list_take(send));
    }
    /* A sender that is blocked reads too, since the peer may be blocked on it likewise. */
    bool reads = blocked || link->offered.first || link->wanted.first || link->matched.first ||
                 courier->wanted_from_any.first;
    const void *data = NULL;
    const struct sley_letter *letter =
        reads ? sley_mail_peek(&courier->mail, &link->box, peer, &data) : NULL;
    if (st != SLEY_OK || !letter)
        return st;
    *moved = true;
    st = read_letter(courier, peer, letter, data);
    return st == SLEY_OK ? sley_mail_take(&courier->mail, &link->box, peer) : st;
}

static __attribute__((noinline)) void activate_callers(struct sley_courier *courier)
{
    struct sley_rankset callers = sley_mail_callers(&courier->mail);
    for (int peer = 0; (peer = sley_rankset_next(&callers, peer)) >= 0; peer++)
        activate(courier, peer);
}

sley_status sley_courier_step(struct sley_courier *courier)
{
    if (courier->wanted_from_any.first)
        activate_callers(courier);
    bool moved = false;
    /* Callers tend to list peers in rank order, so ranks start at different places in the list. */
    int count = courier->active_count;
    int next = count > 1 ? (courier->mail.region.comm->rank + 1 + courier->turn) % count : 0;
    sley_status st = SLEY_OK;
    for (int i = 0; st == SLEY_OK && i < count; i++) {
        st = step_link(courier, courier->active[next], &moved);
        next = next + 1 < count ? next + 1 : 0;
    }
    courier->moves += moved;
    return st;
}

bool sley_courier_withdraw(struct sley_courier *courier, const struct sley_message *message)
{
    struct sley_found found =
        sley_list_first(message->peer == SLEY_ANY_PEER ? &courier->wanted_from_any
                                                       : &courier->links[message->peer].wanted);
    while (found.message && found.message != message)
        found = sley_list_after(found);
    if (found.message) {
        sley_list_take(found);
        courier->unfinished--;
    }
    return found.message != NULL;
}

const struct sley_message *sley_courier_pending(const struct sley_courier *courier, int peer)
{
    const struct sley_link *link = &courier->links[peer];
    const struct sley_message *firsts[] = {link->matched.first, link->wanted.first,
                                           link->offered.first, link->unsent.first};
    for (size_t i = 0; i < SLEY_COUNT(firsts); i++) {
        if (firsts[i])
            return firsts[i];
    }
    return NULL;
}

void sley_courier_reset(struct sley_courier *courier)
{
    for (int i = 0; i < courier->active_count; i++) {
        struct sley_link *link = &courier->links[courier->active[i]];
        link->unsent.first = link->offered.first = link->wanted.first = link->matched.first = NULL;
        link->active = false;
    }
    courier->wanted_from_any.first = NULL;
    courier->active_count = 0;
    courier->added = courier->unfinished = 0;
    courier->sends_much = false;
}
