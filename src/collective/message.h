/* Starting, moving and awaiting messages, for the calls in order and for posts. Any thread may call
 * these. A failure of any but the check is the communicator's, and drops all its messages. */
#ifndef SLEY_COLLECTIVE_MESSAGE_H
#define SLEY_COLLECTIVE_MESSAGE_H

#include "collective/courier.h"

/* Refuse bad arguments, and fill in the message's bytes. */
sley_status sley_message_check(sley_comm *comm, struct sley_message *message, size_t count,
                               bool from_any);

/* What a thread saw in its turn at the courier. */
struct sley_glimpse {
    uint64_t moves; /* grows whenever any thread moves anything */
    bool over;      /* its own messages have ended, and no thread is still at them */
};

/* Add the messages, and take a step. `*unfinished` counts them down, under the courier's lock. It
 * and they must last until they are over, or until one of these functions has failed. */
sley_status sley_messages_start(struct sley_courier *courier, struct sley_glimpse *glimpse,
                                void *const *messages, size_t count, size_t *unfinished);

/* One step of the courier. `unfinished` may be null. */
sley_status sley_messages_step(struct sley_courier *courier, struct sley_glimpse *glimpse,
                               const size_t *unfinished);

/* Wait until `*unfinished` is zero, with the timeout of sley_posted_wait(). If that counts `only`
 * one message, the peers of the others are not blamed. */
sley_status sley_messages_await(struct sley_courier *courier, const size_t *unfinished,
                                const struct sley_message *only, int64_t timeout_us);

/* Fail with this thread's last error. */
sley_status sley_messages_give_up(struct sley_courier *courier);

#endif
