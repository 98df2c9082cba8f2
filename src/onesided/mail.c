#include "onesided/mail.h"

#include "onesided/relay.h"

#include <string.h>

#define DEPTH 8

/* Between hosts every message costs a system call. So a letter travels in front of its data, and
 * the queue is deep enough to be told of letters taken only now and then, and still not stall. */
#define REMOTE_DEPTH 32
#define REMOTE_RECEIPT 16

_Static_assert(REMOTE_DEPTH - REMOTE_RECEIPT >= DEPTH, "no queue holds less than is promised");

/* A rank's copy begins with a bit for each peer that has connected. Nothing looks at the queues of
 * the others, so a pair that never talks costs neither time nor memory. */
#define CALLERS_BYTES ((int64_t)sizeof(struct sley_rankset))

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
_Static_assert(CALLERS_BYTES % SLEY_APART == 0, "the heads are aligned");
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
    return sley_round_up(
        CALLERS_BYTES + comm->size * (mail.head_bytes + mail.slots * mail.slot_bytes), 4096);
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

static int64_t head_offset(const struct sley_mail *mail, int from)
{
    return CALLERS_BYTES + from * mail->head_bytes;
}

static int64_t data_offset(const struct sley_mail *mail, int from, int64_t slot)
{
    return head_offset(mail, mail->region.comm->size) +
           (from * mail->slots + slot) * mail->slot_bytes;
}

static struct head *head_from(const struct sley_mail *mail, int peer)
{
    return sley_region_at(&mail->region, mail->region.comm->rank, head_offset(mail, peer));
}

static uint64_t callers_word(const struct sley_mail *mail, int index)
{
    _Atomic uint64_t *words = sley_region_at(&mail->region, mail->region.comm->rank, 0);
    return atomic_load(&words[index]);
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
    /* A peer on another host cannot reserve its own head. */
    if (st == SLEY_OK)
        st = reserve(mail, comm->rank, 0,
                     head_offset(mail, comm->hosts->count > 1 ? comm->size : 0));
    if (st != SLEY_OK)
        sley_mail_close(mail);
    return st;
}

static sley_status reserve_queue(const struct sley_mail *mail, int peer)
{
    int rank = mail->region.comm->rank;
    sley_status st = reserve(mail, rank, head_offset(mail, peer), mail->head_bytes);
    if (st == SLEY_OK)
        st = reserve(mail, peer, 0, CALLERS_BYTES);
    if (st == SLEY_OK)
        st = reserve(mail, peer, head_offset(mail, rank), mail->head_bytes);
    return st == SLEY_OK ? reserve(mail, peer, data_offset(mail, rank, 0), DEPTH * mail->slot_bytes)
                         : st;
}

sley_status sley_mail_connect(const struct sley_mail *mail, struct sley_postbox *box, int peer)
{
    if (box->connected)
        return SLEY_OK;
    const sley_comm *comm = mail->region.comm;
    sley_status st = sley_comm_is_remote(comm, peer) ? SLEY_OK : reserve_queue(mail, peer);
    if (st == SLEY_OK)
        st = sley_region_signal(&mail->region, peer, comm->rank / 64 * (int64_t)sizeof(uint64_t),
                                UINT64_C(1) << comm->rank % 64, true);
    box->connected = st == SLEY_OK;
    return st;
}

struct sley_rankset sley_mail_callers(const struct sley_mail *mail)
{
    struct sley_rankset callers = {0};
    for (int i = 0; i * 64 < mail->region.comm->size; i++)
        callers.words[i] = callers_word(mail, i);
    return callers;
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

static int64_t cell_offset(const struct sley_mail *mail, int64_t slot)
{
    return head_offset(mail, mail->region.comm->rank) +
           (int64_t)(offsetof(struct head, cells) + slot * sizeof(struct cell));
}

/* Take a line for writing in the background. */
static void prefetch_to_write(const void *line)
{
#if defined(__x86_64__)
    __asm__("prefetchw %0" : : "m"(*(const char *)line)); /* nothing, on a CPU that lacks it */
#else
    __builtin_prefetch(line, 1);
#endif
}

sley_status sley_mail_send(const struct sley_mail *mail, struct sley_postbox *box, int peer,
                           struct sley_letter *letter, const void *data)
{
    const struct sley_region *region = &mail->region;
    int rank = region->comm->rank;
    uint64_t number = ++box->sent;
    int64_t slot = slot_of(mail, peer, number);
    int64_t cell = cell_offset(mail, slot);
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
    if (st == SLEY_OK)
        st = sley_region_signal(region, peer, cell, number, false);
    /* Then the next signal need not wait for its line. */
    prefetch_to_write(
        sley_region_at(region, peer, cell_offset(mail, slot_of(mail, peer, number + 1))));
    return st;
}

const struct sley_letter *sley_mail_peek(const struct sley_mail *mail,
                                         const struct sley_postbox *box, int peer,
                                         const void **data)
{
    if (box->taken == 0 && !(callers_word(mail, peer / 64) >> peer % 64 & 1))
        return NULL;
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
                              head_offset(mail, mail->region.comm->rank) + (int64_t)member, value,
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
