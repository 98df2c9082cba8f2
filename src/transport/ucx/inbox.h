/* Hands arriving messages to Sley in the order in which each link sent them. */
#ifndef SLEY_TRANSPORT_UCX_INBOX_H
#define SLEY_TRANSPORT_UCX_INBOX_H

#include "transport/ucx/letter.h"

enum {
    SLEY_UCX_BUCKETS = 1024
};

struct sley_ucx_inbox {
    const sley_net_host *host;
    struct sley_ucx_stock *stock;
    struct sley_ucx_sender *senders[SLEY_UCX_BUCKETS];
};

/* `header` begins with a place. If memory runs out, the link delivers nothing from that message on,
 * which Sley sees as a silent peer. */
void sley_ucx_accept(struct sley_ucx_inbox *inbox, const void *header, size_t header_bytes,
                     const void *payload, size_t bytes);

void sley_ucx_empty_inbox(struct sley_ucx_inbox *inbox);

#endif
