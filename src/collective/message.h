/* Starting, moving and awaiting messages, for the calls in order and for posts. Any thread may call
 * these. A failure of any but the check is the communicator's, and drops all its messages. */
#ifndef SLEY_COLLECTIVE_MESSAGE_H
#define SLEY_COLLECTIVE_MESSAGE_H

#include "collective/courier.h"

/* Refuse bad arguments, and fill in the message's bytes. */
sley_status sley_message_check(sley_comm *comm, struct sley_message *message, size_t count,
                               bool from_any);

/* `*unfinished` counts the messages down. It and they must last until it is zero, or until one of
 * these functions has failed. */
sley_status sley_messages_start(struct sley_courier *courier, void *const *messages, size_t count,
                                _Atomic size_t *unfinished);

/* One step of the courier. `*moves` gets a number that grows whenever any thread moves anything. */
sley_status sley_messages_step(struct sley_courier *courier, uint64_t *moves);

/* Wait until `*unfinished` is zero, with the timeout of sley_posted_wait(). If that counts `only`
 * one message, the peers of the others are not blamed. */
sley_status sley_messages_await(struct sley_courier *courier, _Atomic size_t *unfinished,
                                const struct sley_message *only, int64_t timeout_us);

/* Fail with this thread's last error. */
sley_status sley_messages_give_up(struct sley_courier *courier);

#endif
