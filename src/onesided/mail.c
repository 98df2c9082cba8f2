#include "onesided/mail.h"

#include "onesided/relay.h"

#include <string.h>

#define DEPTH 8

/* Between hosts every message costs a system call. So a letter travels in front of its data, and
 * the queue is deep enough to be told of letters taken only now and then, and still not stall. */
#define REMOTE_DEPTH 32
#define REMOTE_RECEIPT 16

_Static_assert(REMOTE_DEPTH - REMOTE_RECEIPT >= DEPTH, "no queue holds less than is promised");

/* What one peer writes in a rank's copy. The copy has these for all peers, and then their data. */
struct head {
    /* Of the queue that goes the other way. */
    _Alignas(SLEY_APART) _Atomic uint64_t taken;
    _Atomic uint64_t asked;
    struct cell {
        _Alignas(SLEY_APART) _Atomic uint64_t number;
        struct sley_letter letter;
    } cells[];
};

_Static_assert(sizeof(uint64_t) + sizeof(struct sley_letter) == SLEY_LINE, "a letter is one line");
_Static_assert(SLEY_MAX_QUEUE / DEPTH <= UINT16_MAX, "a letter can state its length");

static struct sley_mail measure(const sley_comm *comm)
{
    bool remote = comm->hosts->count > 1;
    struct sley_mail mail = {.letter_bytes = comm->control->buffers[SLEY_BUFFER_QUEUE] / DEPTH,
                             .slots = remote ? REMOTE_DEPTH : DEPTH};
    mail.head_bytes = (int64_t)(sizeof(struct head) + mail.slots * sizeof(struct cell));
    mail.slot_bytes = mail.letter_bytes + (remote ? SLEY_APART : 0);
    return mail;
}

static int64_t stride_of(const sley_comm *comm)
{
    struct sley_mail mail = measure(comm);
    return sley_round_up(comm->size * (mail.head_bytes + mail.slots * mail.slot_bytes), 4096);
}

int64_t sley_mail_end(const sley_comm *comm)
{
    return sley_relay_end(comm) + sley_region_span(comm, stride_of(comm));
}

static bool is_far(const struct sley_mail *mail, int peer)
{
    return mail->slots > DEPTH && !sley_region_is_direct(&mail->region, peer);
}

static uint64_t depth_with(const struct sley_mail *mail, int peer)
{
    return is_far(mail, peer) ? REMOTE_DEPTH : DEPTH;
}

static int64_t slot_of(const struct sley_mail *mail, int peer, uint64_t number)
{
    return (int64_t)(number & (depth_with(mail, peer) - 1));
}

static int64_t data_offset(const struct sley_mail *mail, int from, int64_t slot)
{
    return mail->region.comm->size * mail->head_bytes +
           (from * mail->slots + slot) * mail->slot_bytes;
}

static struct head *head_from(const struct sley_mail *mail, int peer)
{
    return sley_region_at(&mail->region, mail->region.comm->rank, peer * mail->head_bytes);
}

static sley_status reserve(const struct sley_mail *mail, int rank, int64_t offset, int64_t bytes)
{
    const struct sley_region *region = &mail->region;
    return sley_segment_reserve(region->comm->segment,
                                region->offset + rank * region->stride + offset, bytes);
}

sley_status sley_mail_open(struct sley_mail *mail, sley_comm *comm)
{
    *mail = measure(comm);
    sley_status st = sley_region_map(&mail->region, comm, sley_relay_end(comm), stride_of(comm));
    if (st == SLEY_OK)
        st = reserve(mail, comm->rank, 0, comm->size * mail->head_bytes);
    if (st != SLEY_OK)
        sley_mail_close(mail);
    return st;
}

sley_status sley_mail_connect(const struct sley_mail *mail, struct sley_postbox *box, int peer)
{
    if (box->connected || sley_comm_is_remote(mail->region.comm, peer))
        return SLEY_OK;
    int rank = mail->region.comm->rank;
    sley_status st = reserve(mail, peer, rank * mail->head_bytes, mail->head_bytes);
    if (st == SLEY_OK)
        st = reserve(mail, peer, data_offset(mail, rank, 0), DEPTH * mail->slot_bytes);
    box->connected = st == SLEY_OK;
    return st;
}

void sley_mail_close(struct sley_mail *mail)
{
    sley_region_unmap(&mail->region);
}

bool sley_mail_has_room(const struct sley_mail *mail, struct sley_postbox *box, int peer)
{
    uint64_t depth = depth_with(mail, peer);
    if (box->sent - box->taken_by_peer == depth)
        box->taken_by_peer = atomic_load(&head_from(mail, peer)->taken);
    return box->sent - box->taken_by_peer < depth;
}

/* Send `post`, which lacks only its data, as the letter and all that does not fit in it. */
static __attribute__((noinline)) sley_status
send_far(struct sley_region_post post, int peer, const struct sley_letter *letter, const void *data)
{
    char parcel[SLEY_LINE + SLEY_MAX_QUEUE / DEPTH];
    size_t rest = letter->bytes > sizeof letter->data ? letter->bytes : 0;
    memset(parcel, 0, SLEY_LINE);
    memcpy(parcel, letter, sizeof *letter);
    if (rest > 0)
        memcpy(parcel + SLEY_LINE, data, rest);
    post.src = parcel;
    post.bytes = SLEY_LINE + rest;
    return sley_region_post(&post, peer);
}

sley_status sley_mail_send(const struct sley_mail *mail, struct sley_postbox *box, int peer,
                           struct sley_letter *letter, const void *data)
{
    const struct sley_region *region = &mail->region;
    int rank = region->comm->rank;
    uint64_t number = ++box->sent;
    int64_t slot = slot_of(mail, peer, number);
    int64_t cell = rank * mail->head_bytes +
                   (int64_t)(offsetof(struct head, cells) + slot * sizeof(struct cell));
    bool fits = letter->bytes <= sizeof letter->data;
    if (fits && letter->bytes > 0)
        memcpy(letter->data, data, letter->bytes);
    if (is_far(mail, peer))
        return send_far((struct sley_region_post){.data = region,
                                                  .flags = region,
                                                  .data_offset = data_offset(mail, rank, slot),
                                                  .flag_offset = cell,
                                                  .value = number},
                        peer, letter, data);
    sley_status st =
        fits ? SLEY_OK
             : sley_region_put(region, peer, data_offset(mail, rank, slot), data, letter->bytes);
    if (st == SLEY_OK)
        st = sley_region_put(region, peer, cell + (int64_t)offsetof(struct cell, letter), letter,
                             sizeof *letter);
    return st == SLEY_OK ? sley_region_signal(region, peer, cell, number, false) : st;
}

const struct sley_letter *sley_mail_peek(const struct sley_mail *mail,
                                         const struct sley_postbox *box, int peer,
                                         const void **data)
{
    uint64_t number = box->taken + 1;
    int64_t slot = slot_of(mail, peer, number);
    struct cell *cell = &head_from(mail, peer)->cells[slot];
    /* Paired with the signal in sley_mail_send(): the letter and its data have landed. */
    if (atomic_load(&cell->number) != number)
        return NULL;
    const char *bulk =
        sley_region_at(&mail->region, mail->region.comm->rank, data_offset(mail, peer, slot));
    bool far = is_far(mail, peer);
    const struct sley_letter *letter = far ? (const struct sley_letter *)bulk : &cell->letter;
    *data = letter->bytes <= sizeof letter->data ? letter->data : bulk + (far ? SLEY_LINE : 0);
    return letter;
}

static sley_status tell(const struct sley_mail *mail, int peer, size_t member, uint64_t value)
{
    return sley_region_signal(&mail->region, peer,
                              mail->region.comm->rank * mail->head_bytes + (int64_t)member, value,
                              false);
}

sley_status sley_mail_take(const struct sley_mail *mail, struct sley_postbox *box, int peer)
{
    if (++box->taken % REMOTE_RECEIPT != 0 && is_far(mail, peer))
        return SLEY_OK;
    return tell(mail, peer, offsetof(struct head, taken), box->taken);
}

sley_status sley_mail_ask(const struct sley_mail *mail, int peer, uint64_t number)
{
    return tell(mail, peer, offsetof(struct head, asked), number);
}

uint64_t sley_mail_asked(const struct sley_mail *mail, int peer)
{
    return atomic_load(&head_from(mail, peer)->asked);
}
