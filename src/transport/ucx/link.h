/* The sending end of a link: its endpoint, and the messages that wait for it. */
#ifndef SLEY_TRANSPORT_UCX_LINK_H
#define SLEY_TRANSPORT_UCX_LINK_H

#include "transport/ucx/inbox.h"

#include <ucp/api/ucp.h>

#define SLEY_UCX_MESSAGE_ID 0

struct sley_net {
    const sley_net_host *host;
    ucp_context_h context;
    ucp_worker_h worker;
    bool plain_tcp;      /* see sley_ucx_init() */
    size_t too_long;     /* the least that UCX is known not to send at once, with the header */
    sley_net_link *busy; /* links with sends to make or to report, or with a failure to report */
    bool has_news;       /* for Sley, which may hear it only in some calls */
    struct sley_ucx_stock stock;
    struct sley_ucx_inbox inbox;
};

/* These four are as in sley_net_plugin. */
sley_status sley_ucx_connect(sley_net *net, sley_net_link **out, const void *address, size_t bytes,
                             void *owner);
void sley_ucx_disconnect(sley_net *net, sley_net_link *link);
sley_status sley_ucx_send(sley_net *net, sley_net_link *link, const void *header,
                          size_t header_bytes, const void *payload, size_t bytes, bool lent);
bool sley_ucx_progress(sley_net *net);

#endif
