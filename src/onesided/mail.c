#include "onesided/mail.h"

#include "onesided/relay.h"

#include <string.h>

#define DEPTH 8

/* What one peer writes in a rank's copy. The copy has these for all peers, and then their data. */
struct head {
    /* Of the queue that goes the other way. */
    _Alignas(SLEY_APART) _Atomic uint64_t taken;
    _Atomic uint64_t asked;
    struct cell {
        _Alignas(SLEY_APART) _Atomic uint64_t number;
        struct sley_letter letter;
    } cells[DEPTH];
};

_Static_assert(sizeof(uint64_t) + sizeof(struct sley_letter) == SLEY_LINE, "a letter is one line");
_Static_assert(SLEY_MAX_QUEUE / DEPTH <= UINT16_MAX, "a letter can state its length");

static int64_t letter_bytes_of(const sley_comm *comm)
{
    return comm->control->buffers[SLEY_BUFFER_QUEUE] / DEPTH;
}

static int64_t stride_of(const sley_comm *comm)
{
    int64_t each = (int64_t)sizeof(struct head) + DEPTH * letter_bytes_of(comm);
    return sley_round_up(comm->size * each, 4096);
}

int64_t sley_mail_end(const sley_comm *comm)
{
    return sley_relay_end(comm) + sley_region_span(comm, stride_of(comm));
}

static int64_t head_offset(int from)
{
    return from * (int64_t)sizeof(struct head);
}

static int64_t data_offset(const struct sley_mail *mail, int from, uint64_t number)
{
    return head_offset(mail->region.comm->size) +
           (from * DEPTH + (int64_t)(number % DEPTH)) * mail->letter_bytes;
}

static struct head *head_from(const struct sley_mail *mail, int peer)
{
    return sley_region_at(&mail->region, mail->region.comm->rank, head_offset(peer));
}

static sley_status reserve(const struct sley_mail *mail, int rank, int64_t offset, int64_t bytes)
{
    const struct sley_region *region = &mail->region;
    return sley_segment_reserve(region->comm->segment,
                                region->offset + rank * region->stride + offset, bytes);
}

sley_status sley_mail_open(struct sley_mail *mail, sley_comm *comm)
{
    mail->letter_bytes = letter_bytes_of(comm);
    sley_status st = sley_region_map(&mail->region, comm, sley_relay_end(comm), stride_of(comm));
    if (st == SLEY_OK)
        st = reserve(mail, comm->rank, 0, head_offset(comm->size));
    if (st != SLEY_OK)
        sley_mail_close(mail);
    return st;
}

sley_status sley_mail_connect(const struct sley_mail *mail, struct sley_postbox *box, int peer)
{
    if (box->connected || sley_comm_is_remote(mail->region.comm, peer))
        return SLEY_OK;
    int rank = mail->region.comm->rank;
    sley_status st = reserve(mail, peer, head_offset(rank), sizeof(struct head));
    if (st == SLEY_OK)
        st = reserve(mail, peer, data_offset(mail, rank, 0), DEPTH * mail->letter_bytes);
    box->connected = st == SLEY_OK;
    return st;
}

void sley_mail_close(struct sley_mail *mail)
{
    sley_region_unmap(&mail->region);
}

bool sley_mail_has_room(const struct sley_mail *mail, struct sley_postbox *box, int peer)
{
    if (box->sent - box->taken_by_peer == DEPTH)
        box->taken_by_peer = atomic_load(&head_from(mail, peer)->taken);
    return box->sent - box->taken_by_peer < DEPTH;
}

sley_status sley_mail_send(const struct sley_mail *mail, struct sley_postbox *box, int peer,
                           struct sley_letter *letter, const void *data)
{
    int rank = mail->region.comm->rank;
    uint64_t number = ++box->sent;
    int64_t cell = head_offset(rank) +
                   (int64_t)(offsetof(struct head, cells) + number % DEPTH * sizeof(struct cell));
    sley_status st = SLEY_OK;
    if (letter->bytes > sizeof letter->data)
        st = sley_region_put(&mail->region, peer, data_offset(mail, rank, number), data,
                             letter->bytes);
    else if (letter->bytes > 0)
        memcpy(letter->data, data, letter->bytes);
    if (st == SLEY_OK)
        st = sley_region_put(&mail->region, peer, cell + (int64_t)offsetof(struct cell, letter),
                             letter, sizeof *letter);
    return st == SLEY_OK ? sley_region_signal(&mail->region, peer, cell, number, false) : st;
}

const struct sley_letter *sley_mail_peek(const struct sley_mail *mail,
                                         const struct sley_postbox *box, int peer,
                                         const void **data)
{
    uint64_t number = box->taken + 1;
    struct cell *cell = &head_from(mail, peer)->cells[number % DEPTH];
    /* Paired with the signal in sley_mail_send(): the letter and its data have landed. */
    if (atomic_load(&cell->number) != number)
        return NULL;
    *data = cell->letter.bytes <= sizeof cell->letter.data
                ? cell->letter.data
                : sley_region_at(&mail->region, mail->region.comm->rank,
                                 data_offset(mail, peer, number));
    return &cell->letter;
}

static sley_status tell(const struct sley_mail *mail, int peer, size_t member, uint64_t value)
{
    return sley_region_signal(&mail->region, peer,
                              head_offset(mail->region.comm->rank) + (int64_t)member, value, false);
}

sley_status sley_mail_take(const struct sley_mail *mail, struct sley_postbox *box, int peer)
{
    return tell(mail, peer, offsetof(struct head, taken), ++box->taken);
}

sley_status sley_mail_ask(const struct sley_mail *mail, int peer, uint64_t number)
{
    return tell(mail, peer, offsetof(struct head, asked), number);
}

uint64_t sley_mail_asked(const struct sley_mail *mail, int peer)
{
    return atomic_load(&head_from(mail, peer)->asked);
}
