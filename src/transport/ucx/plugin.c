/* The network plug-in over UCX: a worker for the process, an endpoint for each link, and an eager
 * active message for each message. */
#include "transport/ucx/config.h"
#include "transport/ucx/inbox.h"
#include "transport/ucx/manners.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

enum {
    MESSAGE_ID = 0
};

struct sley_net {
    const sley_net_host *host;
    ucp_context_h context;
    ucp_worker_h worker;
    /* UCX may end a send or a link inside any call, and Sley may hear of it only in some. These
     * links have something to tell. */
    sley_net_link *news;
    struct sley_ucx_stock stock;
    struct sley_ucx_inbox inbox;
};

struct sley_net_link {
    sley_net *net;
    void *owner;
    ucp_ep_h endpoint;
    struct sley_ucx_place place;             /* of the next message */
    struct sley_ucx_letter *oldest, *newest; /* sends that `sent` has yet to hear of */
    enum {
        SOUND,
        FAILED,
        GIVEN_UP
    } state; /* FAILED lasts until `broken` has heard */
    bool has_news;
    sley_net_link *next_news;
    char reason[200];
};

static void add_news(sley_net_link *link)
{
    if (link->has_news)
        return;
    link->has_news = true;
    link->next_news = link->net->news;
    link->net->news = link;
}

static void fail_link(sley_net_link *link, ucs_status_t status)
{
    if (link->state != SOUND)
        return;
    link->state = FAILED;
    snprintf(link->reason, sizeof link->reason, "%s", sley_ucx_explain(status));
    add_news(link);
    ucp_worker_signal(link->net->worker);
}

static void tell_news(sley_net *net)
{
    while (net->news != NULL) {
        sley_net_link *link = net->news;
        net->news = link->next_news;
        link->has_news = false;
        while (link->oldest != NULL && link->oldest->ended) {
            struct sley_ucx_letter *letter = link->oldest;
            link->oldest = letter->next;
            sley_ucx_recycle(&net->stock, letter);
            net->host->sent(link->owner);
        }
        if (link->state == FAILED) {
            link->state = GIVEN_UP;
            net->host->broken(link->owner, link->reason);
        }
    }
}

static void on_error(void *link, ucp_ep_h endpoint, ucs_status_t status)
{
    (void)endpoint;
    fail_link(link, status);
}

static void on_sent(void *request, ucs_status_t status, void *argument)
{
    struct sley_ucx_letter *letter = argument;
    letter->ended = true;
    add_news(letter->link);
    if (status != UCS_OK)
        fail_link(letter->link, status);
    ucp_request_free(request);
}

static ucs_status_t on_message(void *inbox, const void *header, size_t header_bytes, void *payload,
                               size_t bytes, const ucp_am_recv_param_t *param)
{
    if ((param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) == 0)
        sley_ucx_accept(inbox, header, header_bytes, payload, bytes);
    return UCS_OK;
}

static bool net_progress(sley_net *net)
{
    sley_ucx_enter();
    bool moved = ucp_worker_progress(net->worker) != 0 || net->news != NULL;
    sley_ucx_leave();
    tell_news(net);
    return moved;
}

static bool net_arm(sley_net *net)
{
    return net->news == NULL && ucp_worker_arm(net->worker) == UCS_OK;
}

/* Ask for eager delivery from host memory, which spares UCX a look-up of the memory's kind. */
static ucp_request_param_t send_param(uint32_t more_attributes)
{
    return (ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS |
                                                 UCP_OP_ATTR_FIELD_MEMORY_TYPE | more_attributes,
                                 .flags = UCP_AM_SEND_FLAG_EAGER,
                                 .memory_type = UCS_MEMORY_TYPE_HOST};
}

/* False if the message needs a letter. */
static bool send_now(sley_net_link *link, const struct sley_ucx_header *header, size_t header_bytes,
                     const void *payload, size_t bytes)
{
    ucp_request_param_t param = send_param(UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL);
    ucs_status_ptr_t result =
        ucp_am_send_nbx(link->endpoint, MESSAGE_ID, header, header_bytes, payload, bytes, &param);
    ucs_status_t status = UCS_PTR_STATUS(result); /* which evaluates its argument twice */
    if (status != UCS_OK && status != UCS_ERR_NO_RESOURCE)
        fail_link(link, status);
    return status != UCS_ERR_NO_RESOURCE;
}

static sley_status send_letter(sley_net_link *link, const struct sley_ucx_header *header,
                               size_t header_bytes, const void *payload, size_t bytes, bool lent)
{
    struct sley_ucx_stock *stock = &link->net->stock;
    struct sley_ucx_letter *letter =
        sley_ucx_write_letter(stock, header, header_bytes, payload, lent ? 0 : bytes);
    if (letter == NULL)
        return link->net->host->fail(SLEY_ENOMEM, "no memory to queue a message of %zu bytes",
                                     bytes);
    letter->link = link;
    ucp_request_param_t param =
        send_param(UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA);
    param.cb.send = on_sent;
    param.user_data = letter;
    ucs_status_ptr_t request =
        ucp_am_send_nbx(link->endpoint, MESSAGE_ID, &letter->header, header_bytes,
                        lent ? payload : letter->payload, bytes, &param);
    if (UCS_PTR_IS_PTR(request)) {
        *(link->oldest != NULL ? &link->newest->next : &link->oldest) = letter;
        link->newest = letter;
        return SLEY_EPENDING;
    }
    if (request != NULL)
        fail_link(link, UCS_PTR_STATUS(request));
    sley_ucx_recycle(stock, letter);
    return SLEY_OK;
}

static sley_status net_send(sley_net *net, sley_net_link *link, const void *header,
                            size_t header_bytes, const void *payload, size_t bytes, bool lent)
{
    if (header_bytes > SLEY_NET_MAX_HEADER || bytes > SLEY_UCX_MAX_PAYLOAD)
        return net->host->fail(SLEY_EINVAL, "a message of %zu + %zu bytes is too long for UCX",
                               header_bytes, bytes);
    if (link->state != SOUND)
        return SLEY_OK;
    struct sley_ucx_header whole;
    whole.place = link->place;
    memcpy(whole.bytes, header, header_bytes);
    size_t whole_bytes = sizeof whole.place + header_bytes;

    sley_status status = SLEY_OK;
    sley_ucx_enter();
    if (link->oldest != NULL || !send_now(link, &whole, whole_bytes, payload, bytes))
        status = send_letter(link, &whole, whole_bytes, payload, bytes, lent);
    sley_ucx_leave();
    if (status == SLEY_OK || status == SLEY_EPENDING)
        link->place.number++;
    return status;
}

static sley_status net_connect(sley_net *net, sley_net_link **out, const void *address,
                               size_t bytes, void *owner)
{
    (void)bytes; /* a UCX address tells its own length */
    uint64_t name = 0;
    if (getrandom(&name, sizeof name, 0) != sizeof name)
        return net->host->fail(SLEY_ESYSTEM, "the system gives no random bytes to name a link");
    sley_net_link *link = malloc(sizeof *link);
    if (link == NULL)
        return net->host->fail(SLEY_ENOMEM, "no memory for a link");
    *link = (sley_net_link){.net = net, .owner = owner, .place.link = name};

    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                            UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                            UCP_EP_PARAM_FIELD_ERR_HANDLER,
                              .address = address,
                              .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                              .err_handler = {on_error, link}};
    sley_ucx_enter();
    ucs_status_t status = ucp_ep_create(net->worker, &params, &link->endpoint);
    if (status != UCS_OK) {
        link->endpoint = NULL;
        fail_link(link, status);
    }
    sley_ucx_leave();
    *out = link;
    return SLEY_OK;
}

/* A forced close needs nothing from the peer, but takes a few rounds of progress. */
static void net_disconnect(sley_net *net, sley_net_link *link)
{
    link->state = GIVEN_UP;
    ucs_status_ptr_t closing = NULL;
    if (link->endpoint != NULL) {
        ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                     .flags = UCP_EP_CLOSE_FLAG_FORCE};
        sley_ucx_enter();
        closing = ucp_ep_close_nbx(link->endpoint, &param);
        sley_ucx_leave();
    }
    if (UCS_PTR_IS_PTR(closing)) {
        while (ucp_request_check_status(closing) == UCS_INPROGRESS)
            net_progress(net);
        ucp_request_free(closing);
    }
    while (link->oldest != NULL || link->has_news)
        net_progress(net);
    free(link);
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
        .id = MESSAGE_ID,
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
    ucs_status_t status = sley_ucx_init(&net->context, net->host);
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
    if (net->worker != NULL)
        ucp_worker_destroy(net->worker);
    if (net->context != NULL)
        ucp_cleanup(net->context);
    sley_ucx_leave();
    sley_ucx_empty_inbox(&net->inbox);
    sley_ucx_empty_stock(&net->stock);
    free(net);
}

static sley_status net_open(sley_net **out, sley_net_facts *facts, const sley_net_host *host)
{
    sley_net *net = calloc(1, sizeof *net);
    if (net == NULL)
        return host->fail(SLEY_ENOMEM, "no memory to start UCX");
    net->host = net->inbox.host = host;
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
                                           .connect = net_connect,
                                           .disconnect = net_disconnect,
                                           .send = net_send,
                                           .progress = net_progress,
                                           .arm = net_arm};
    sley_ucx_teach_manners();
    return &plugin;
}
