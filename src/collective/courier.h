/* The engine of sends and receives, which keeps any number of them moving at once.
 *
 * A message opens with one letter. If that does not hold it all, the rest follows when the receiver
 * has matched it and asks, one message at a time for each pair. An opening letter that no receive
 * wants yet is put aside, so that it does not block those behind it.
 *
 * Letters cost two copies, one on each core. That is fastest unless the receiver has much to send
 * too; then it pulls a very long message in one copy, if the system allows, and sends a receipt. */
#ifndef SLEY_COLLECTIVE_COURIER_H
#define SLEY_COLLECTIVE_COURIER_H

#include "collective/message_list.h"
#include "onesided/mail.h"

/* An opening letter that was put aside. */
struct sley_early {
    struct sley_early *next;
    uint64_t number;
    struct sley_letter letter;
    char data[];
};

/* All that is under way with one peer. */
struct sley_link {
    struct sley_postbox box;
    struct sley_message_list unsent, offered; /* sends not yet opened, and receipts; long sends */
    struct sley_message_list wanted, matched; /* receives: not yet matched; matched, and long */
    struct sley_early *early, *last_early;
    bool active;
    bool pull_failed;
};

struct sley_courier {
    struct sley_part part;
    struct sley_mail mail;
    int64_t early_bytes;
    uint64_t proof; /* for a pull */
    int turn;       /* where the next search of all peers starts, so that none is starved */
    int next_probe; /* the peer that a receive from any rank last looked at */

    /* Held for all that follows. Whoever holds it moves every thread's messages. */
    pthread_mutex_t lock;
    uint64_t moves; /* the steps that did anything */

    /* Of the current run, which lasts while any message is under way. */
    struct sley_message_list wanted_from_any;
    size_t added, unfinished;
    bool sends_much;
    int active_count;
    uint16_t active[SLEY_MAX_RANKS];

    struct sley_link links[];
};

/* The rank's courier. */
sley_status sley_courier_get(sley_comm *comm, struct sley_courier **courier);

/* The rest need the lock. */

/* Add a message to the run. */
sley_status sley_courier_add(struct sley_courier *courier, struct sley_message *message);

/* Do what can be done without waiting, a letter each way for each peer. */
sley_status sley_courier_step(struct sley_courier *courier);

/* Take back a receive that no message has matched. False if it is too late. */
bool sley_courier_withdraw(struct sley_courier *courier, const struct sley_message *message);

/* A message that is waiting for `peer`, or null. */
const struct sley_message *sley_courier_pending(const struct sley_courier *courier, int peer);

/* Forget the run, whether or not it has ended. */
void sley_courier_reset(struct sley_courier *courier);

#endif
