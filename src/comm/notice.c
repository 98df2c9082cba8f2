#include "comm/notice.h"

#include "comm/network/mirror.h"
#include "comm/network/news.h"
#include "comm/watch/lag.h"
#include "transport/network.h"

static sley_notice_fn *const handlers[SLEY_NOTICE_COUNT] = {
    [SLEY_NOTICE_BEAT] = sley_news_hear_beat,
    [SLEY_NOTICE_RECORD] = sley_mirror_hear_record,
    [SLEY_NOTICE_FAILURE] = sley_mirror_hear_failure,
    [SLEY_NOTICE_LEDGER] = sley_ledger_hear,
    [SLEY_NOTICE_LAST_LEDGER] = sley_ledger_hear,
    [SLEY_NOTICE_BALLOT] = sley_ballot_hear,
    [SLEY_NOTICE_RELEASE] = sley_seat_hear_release,
    [SLEY_NOTICE_WAITING] = sley_lag_hear,
};

void sley_notice_send(sley_comm *comm, int peer, enum sley_notice_kind kind, const void *data,
                      size_t bytes)
{
    sley_network_notify(comm->transport, peer, kind, data, bytes);
    /* News is sent again if it is lost. Any other notice must land before this rank leaves. */
    if (kind > SLEY_NOTICE_FAILURE)
        sley_network_owe(comm->transport, peer);
}

void sley_notice_take(sley_comm *comm, int from, int kind, const void *data, size_t bytes)
{
    if (kind >= SLEY_NOTICE_COUNT || !sley_comm_is_remote(comm, from))
        return;
    struct sley_error callers = *sley_error_last();
    handlers[kind](comm, from, data, bytes);
    sley_error_raise(&callers);
}
