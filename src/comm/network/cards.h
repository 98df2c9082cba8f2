/* What the hosts tell each other of their ranks at start-up, and of what rank 0 has decided. */
#ifndef SLEY_COMM_NETWORK_CARDS_H
#define SLEY_COMM_NETWORK_CARDS_H

#include "comm/control.h"
#include "transport/channel.h"

/* Append a card for each rank of this host. */
sley_status sley_cards_write(struct sley_bytes *cards, const struct sley_control *control);

/* Fill in the mirrors from all the hosts' cards, and mark them present. */
sley_status sley_cards_read(struct sley_control *control, const struct sley_bytes *cards);

#endif
