/* The network plug-in over UCX: a worker for the process, an endpoint for each link, and an eager
 * active message for each message. */
#include "transport/ucx/config.h"
#include "transport/ucx/link.h"
#include "transport/ucx/manners.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

static ucs_status_t on_message(void *inbox, const void *header, size_t header_bytes, void *payload,
                               size_t bytes, const ucp_am_recv_param_t *param)
{
    if ((param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) == 0)
        sley_ucx_accept(inbox, header, header_bytes, payload, bytes);
    return UCS_OK;
}

static bool net_arm(sley_net *net)
{
    return !net->has_news && ucp_worker_arm(net->worker) == UCS_OK;
}

static ucs_status_t start_worker(sley_net *net)
{
    ucp_worker_params_t params = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                  .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    ucs_status_t status = ucp_worker_create(net->context, &params, &net->worker);
    if (status != UCS_OK)
        return status;
    ucp_am_handler_param_t handler = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                      UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .id = SLEY_UCX_MESSAGE_ID,
        .flags = UCP_AM_FLAG_WHOLE_MSG,
        .cb = on_message,
        .arg = &net->inbox};
    return ucp_worker_set_am_recv_handler(net->worker, &handler);
}

/* UCX starts a thread, which must not take the program's signals. */
static ucs_status_t start_ucx(sley_net *net)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    ucs_status_t status = sley_ucx_init(&net->context, &net->plain_tcp, net->host);
    if (status == UCS_OK)
        status = start_worker(net);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return status;
}

static ucs_status_t learn_facts(sley_net *net, sley_net_facts *facts)
{
    int descriptor = -1;
    ucp_worker_attr_t worker = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    ucs_status_t status = ucp_worker_get_efd(net->worker, &descriptor);
    if (status == UCS_OK)
        status = ucp_worker_query(net->worker, &worker);
    if (status != UCS_OK)
        return status;
    facts->max_payload = SLEY_UCX_MAX_PAYLOAD;
    facts->descriptor = descriptor;
    facts->address_bytes = worker.address_length;
    if (worker.address_length <= sizeof facts->address)
        memcpy(facts->address, worker.address, worker.address_length);
    ucp_worker_release_address(net->worker, worker.address);
    return UCS_OK;
}

static void net_close(sley_net *net)
{
    sley_ucx_enter();
    if (net->worker)
        ucp_worker_destroy(net->worker);
    if (net->context)
        ucp_cleanup(net->context);
    sley_ucx_leave();
    sley_ucx_empty_inbox(&net->inbox);
    sley_ucx_empty_stock(&net->stock);
    free(net);
}

static sley_status net_open(sley_net **out, sley_net_facts *facts, const sley_net_host *host)
{
    sley_net *net = calloc(1, sizeof *net);
    if (!net)
        return host->fail(SLEY_ENOMEM, "no memory to start UCX");
    net->host = net->inbox.host = host;
    net->too_long = SIZE_MAX;
    net->inbox.stock = &net->stock;

    sley_ucx_enter();
    ucs_status_t started = start_ucx(net);
    if (started == UCS_OK)
        started = learn_facts(net, facts);
    sley_ucx_leave();

    sley_status status = SLEY_OK;
    if (started != UCS_OK)
        status = host->fail(SLEY_ESYSTEM, "UCX %s cannot start on interface %s with IPv%d: %s",
                            ucp_get_version_string(), host->interface, host->ipv6 ? 6 : 4,
                            sley_ucx_explain(started));
    else if (facts->address_bytes > sizeof facts->address)
        status = host->fail(SLEY_ESYSTEM,
                            "UCX's address has %zu bytes and the limit is %zu; name fewer devices "
                            "in UCX_NET_DEVICES",
                            facts->address_bytes, sizeof facts->address);
    if (status == SLEY_OK)
        *out = net;
    else
        net_close(net);
    return status;
}

const sley_net_plugin *sley_net_entry(void)
{
    static const sley_net_plugin plugin = {.size = sizeof plugin,
                                           .name = "ucx",
                                           .open = net_open,
                                           .close = net_close,
                                           .connect = sley_ucx_connect,
                                           .disconnect = sley_ucx_disconnect,
                                           .send = sley_ucx_send,
                                           .progress = sley_ucx_progress,
                                           .arm = net_arm};
    sley_ucx_teach_manners();
    return &plugin;
}
