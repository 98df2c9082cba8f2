/* How UCX is configured. A UCX_* variable that the user has set always wins. */
#ifndef SLEY_TRANSPORT_UCX_CONFIG_H
#define SLEY_TRANSPORT_UCX_CONFIG_H

#include <sley/net.h>
#include <ucp/api/ucp.h>

/* A message travels as one TCP segment of UCX, so the receiver reads it where the kernel put it. */
#define SLEY_UCX_MAX_PAYLOAD ((size_t)256 << 10)

/* Start UCX with TCP on the host's interface, any RDMA devices, and nothing else.
 * `plain_tcp` is set if there is only TCP, and it will write short messages at once. */
ucs_status_t sley_ucx_init(ucp_context_h *context, bool *plain_tcp, const sley_net_host *host);

#endif
