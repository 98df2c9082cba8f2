/* Over TCP, messages wait here and not in UCX, which gets each only when it can write it at once.
 * A queued send would start a handshake of UCX's, and release 1.13 aborts the process if a peer is
 * lost, or the worker closed, in the middle of that. */
#include "transport/ucx/link.h"

#include "transport/ucx/config.h"
#include "transport/ucx/manners.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

enum link_state {
    SOUND,
    FAILED, /* until `broken` has heard */
    GIVEN_UP
};

struct sley_net_link {
    sley_net *net;
    void *owner;
    ucp_ep_h endpoint;
    enum link_state state;
    struct sley_ucx_place place;             /* of the next message */
    struct sley_ucx_letter *oldest, *newest; /* sends that `sent` has yet to hear of */
    struct sley_ucx_letter *unsent;          /* the first of them that UCX has not been given */
    bool is_busy;
    sley_net_link *next_busy;
    char reason[200];
};

static void make_busy(sley_net_link *link)
{
    if (link->is_busy)
        return;
    link->is_busy = true;
    link->next_busy = link->net->busy;
    link->net->busy = link;
}

static void fail_link(sley_net_link *link, ucs_status_t status)
{
    if (link->state != SOUND)
        return;
    link->state = FAILED;
    snprintf(link->reason, sizeof link->reason, "%s", sley_ucx_explain(status));
    make_busy(link);
    link->net->has_news = true;
    ucp_worker_signal(link->net->worker);
}

static void on_error(void *link, ucp_ep_h endpoint, ucs_status_t status)
{
    (void)endpoint;
    fail_link(link, status);
}

static void end_letter(struct sley_ucx_letter *letter, ucs_status_t status)
{
    letter->ended = true;
    letter->link->net->has_news = true;
    if (status != UCS_OK)
        fail_link(letter->link, status);
}

static void on_sent(void *request, ucs_status_t status, void *letter)
{
    end_letter(letter, status);
    ucp_request_free(request);
}

/* Ask for eager delivery from host memory, which spares UCX a look-up of the memory's kind. */
static ucp_request_param_t send_param(uint32_t more_attributes)
{
    return (ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS |
                                                 UCP_OP_ATTR_FIELD_MEMORY_TYPE | more_attributes,
                                 .flags = UCP_AM_SEND_FLAG_EAGER,
                                 .memory_type = UCS_MEMORY_TYPE_HOST};
}

/* Returns false, having done nothing, if UCX cannot finish with the message now. */
static bool send_now(sley_net_link *link, const void *header, size_t header_bytes,
                     const void *payload, size_t bytes)
{
    if (link->state != SOUND)
        return true;
    ucp_request_param_t param = send_param(UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL);
    ucs_status_ptr_t result = ucp_am_send_nbx(link->endpoint, SLEY_UCX_MESSAGE_ID, header,
                                              header_bytes, payload, bytes, &param);
    ucs_status_t status = UCS_PTR_STATUS(result); /* which evaluates its argument twice */
    if (status != UCS_OK && status != UCS_ERR_NO_RESOURCE)
        fail_link(link, status);
    return status != UCS_ERR_NO_RESOURCE;
}

static void queue_in_ucx(struct sley_ucx_letter *letter)
{
    ucp_request_param_t param =
        send_param(UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA);
    param.cb.send = on_sent;
    param.user_data = letter;
    ucs_status_ptr_t request =
        ucp_am_send_nbx(letter->link->endpoint, SLEY_UCX_MESSAGE_ID, &letter->header,
                        letter->header_bytes, letter->data, letter->bytes, &param);
    if (!UCS_PTR_IS_PTR(request))
        end_letter(letter, UCS_PTR_STATUS(request));
}

/* After send_now() has refused `bytes`: whether that was only for a full or unconnected socket. UCX
 * says the same of a message that is too long, but would then take one that the inbox ignores. */
static bool is_blocked(sley_net_link *link, size_t bytes)
{
    sley_net *net = link->net;
    if (!net->plain_tcp || bytes >= net->too_long)
        return false;
    if (!send_now(link, "", 1, "", 0))
        return true;
    if (link->state == SOUND)
        net->too_long = bytes;
    return false;
}

static void send_letters(sley_net_link *link)
{
    for (; link->unsent; link->unsent = link->unsent->next) {
        struct sley_ucx_letter *letter = link->unsent;
        if (send_now(link, &letter->header, letter->header_bytes, letter->data, letter->bytes))
            end_letter(letter, UCS_OK);
        else if (is_blocked(link, letter->header_bytes + letter->bytes))
            return;
        else
            queue_in_ucx(letter);
    }
}

static sley_status send_later(sley_net_link *link, const struct sley_ucx_header *header,
                              size_t header_bytes, const void *payload, size_t bytes, bool lent)
{
    sley_net *net = link->net;
    struct sley_ucx_letter *letter =
        sley_ucx_write_letter(&net->stock, header, header_bytes, payload, bytes, lent);
    if (!letter)
        return net->host->fail(SLEY_ENOMEM, "no memory to queue a message of %zu bytes", bytes);
    letter->link = link;
    *(link->oldest ? &link->newest->next : &link->oldest) = letter;
    link->newest = letter;
    make_busy(link);
    if (!link->unsent) {
        link->unsent = letter;
        send_letters(link);
    }
    if (letter->ended)
        ucp_worker_signal(net->worker);
    return SLEY_EPENDING;
}

sley_status sley_ucx_send(sley_net *net, sley_net_link *link, const void *header,
                          size_t header_bytes, const void *payload, size_t bytes, bool lent)
{
    if (header_bytes > SLEY_NET_MAX_HEADER || bytes > SLEY_UCX_MAX_PAYLOAD)
        return net->host->fail(SLEY_EINVAL, "a message of %zu + %zu bytes is too long for UCX",
                               header_bytes, bytes);
    struct sley_ucx_header whole;
    whole.place = link->place;
    memcpy(whole.bytes, header, header_bytes);
    size_t whole_bytes = sizeof whole.place + header_bytes;

    sley_status status = SLEY_OK;
    sley_ucx_enter();
    if (link->oldest || !send_now(link, &whole, whole_bytes, payload, bytes))
        status = send_later(link, &whole, whole_bytes, payload, bytes, lent);
    sley_ucx_leave();
    if (status == SLEY_OK || status == SLEY_EPENDING)
        link->place.number++;
    return status;
}

static void tell_news(sley_net_link *link)
{
    sley_net *net = link->net;
    while (link->oldest && link->oldest->ended) {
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

bool sley_ucx_progress(sley_net *net)
{
    sley_ucx_enter();
    bool moved = ucp_worker_progress(net->worker) != 0;
    for (sley_net_link *link = net->busy; link; link = link->next_busy)
        send_letters(link);
    sley_ucx_leave();
    moved = moved || net->has_news;
    net->has_news = false;
    for (sley_net_link **at = &net->busy; *at;) {
        sley_net_link *link = *at;
        tell_news(link);
        link->is_busy = link->oldest != NULL;
        if (link->is_busy)
            at = &link->next_busy;
        else
            *at = link->next_busy;
    }
    return moved;
}

sley_status sley_ucx_connect(sley_net *net, sley_net_link **out, const void *address, size_t bytes,
                             void *owner)
{
    (void)bytes; /* a UCX address tells its own length */
    uint64_t name = 0;
    if (getrandom(&name, sizeof name, 0) != sizeof name)
        return net->host->fail(SLEY_ESYSTEM, "the system gives no random bytes to name a link");
    sley_net_link *link = malloc(sizeof *link);
    if (!link)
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
void sley_ucx_disconnect(sley_net *net, sley_net_link *link)
{
    link->state = GIVEN_UP;
    ucs_status_ptr_t closing = NULL;
    if (link->endpoint) {
        ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                     .flags = UCP_EP_CLOSE_FLAG_FORCE};
        sley_ucx_enter();
        closing = ucp_ep_close_nbx(link->endpoint, &param);
        sley_ucx_leave();
    }
    if (UCS_PTR_IS_PTR(closing)) {
        while (ucp_request_check_status(closing) == UCS_INPROGRESS)
            sley_ucx_progress(net);
        ucp_request_free(closing);
    }
    while (link->is_busy)
        sley_ucx_progress(net);
    free(link);
}
