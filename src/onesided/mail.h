/* A bounded queue of letters from each rank to each other, which lies in the receiver's memory.
 * Nothing here waits; every change rings the bell of the rank that it concerns. */
#ifndef SLEY_ONESIDED_MAIL_H
#define SLEY_ONESIDED_MAIL_H

#include "onesided/region.h"

/* With its sequence number, this fills one cache line. */
struct sley_letter {
    int64_t total; /* the bytes of the message that it opens, or a negative kind */
    int32_t tag;
    uint16_t bytes, dtype;
    char data[40]; /* if `bytes` fit; with none, it goes as the sender has filled it */
};

/* One rank's side of its two queues with one peer. Zero at first. */
struct sley_postbox {
    uint64_t sent, taken;
    uint64_t taken_by_peer; /* when it last looked */
    bool connected;
};

struct sley_mail {
    struct sley_region region;
    int64_t letter_bytes; /* the most data that a letter carries; the same on all ranks */
    int64_t head_bytes, slot_bytes;
    int slots; /* of a queue in memory */
};

/* Where the queues end in the segment. */
int64_t sley_mail_end(const sley_comm *comm);

/* Peers take no part in these. Connecting spends the memory of the queue to `peer`, once. */
sley_status sley_mail_open(struct sley_mail *mail, sley_comm *comm);
sley_status sley_mail_connect(const struct sley_mail *mail, struct sley_postbox *box, int peer);
void sley_mail_close(struct sley_mail *mail);

/* The peers that have connected to this rank. No other has sent it a letter. */
struct sley_rankset sley_mail_callers(const struct sley_mail *mail);

bool sley_mail_has_room(const struct sley_mail *mail, struct sley_postbox *box, int peer);

/* Send `letter->bytes` of `data` to a peer that is connected and has room. The letter's number is
 * `box->sent` afterwards. */
sley_status sley_mail_send(const struct sley_mail *mail, struct sley_postbox *box, int peer,
                           struct sley_letter *letter, const void *data);

/* The next letter from `peer`, with its data; or null. Both last until it is taken. Its number is
 * `box->taken` + 1. */
const struct sley_letter *sley_mail_peek(const struct sley_mail *mail,
                                         const struct sley_postbox *box, int peer,
                                         const void **data);
sley_status sley_mail_take(const struct sley_mail *mail, struct sley_postbox *box, int peer);

/* Ask `peer` for the rest of the message that its letter `number` opened. A later call replaces
 * this one. */
sley_status sley_mail_ask(const struct sley_mail *mail, int peer, uint64_t number);

/* What `peer` last asked this rank for, or 0. */
uint64_t sley_mail_asked(const struct sley_mail *mail, int peer);

#endif
