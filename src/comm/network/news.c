#include "comm/network/news.h"

#include "base/settings.h"
#include "base/trace.h"
#include "comm/network/mirror.h"
#include "transport/network.h"

/* Between heartbeats, for each 16 hosts. */
#define BEAT_NS INT64_C(100000000)
/* A rank whose progress thread has not run for this long is passed over as speaker. */
#define ASLEEP_NS INT64_C(300000000)
/* A host that has not answered in this time is asked again, through another of its ranks. */
#define ASK_AGAIN_NS INT64_C(150000000)
/* A link with this many sends pending needs no more heartbeats. */
#define BACKLOG 64

enum beat_kind {
    HEARTBEAT,
    QUESTION, /* asks for all the host's records */
    FAREWELL, /* a question from a rank that is leaving */
    ANSWER    /* follows them */
};

struct beat {
    int64_t sent_ns;
    uint64_t question;
    int32_t kind;
    int32_t speaker;  /* of the sender's host */
    int64_t shift_ns; /* the sender's for the receiver's host, or 0 */
};

/* Under the node's lock, but for the atomic members. */
struct sley_news {
    int64_t beat_ns;     /* when it last spoke, or 0 if it is not the speaker */
    int64_t tick_ns;     /* the last one */
    int64_t watching_ns; /* since when it has spoken, without being suspended */
    bool told_failure;
    uint64_t questions;
    uint64_t digests[SLEY_MAX_RANKS]; /* by local rank, as last told */
    struct host {
        int told; /* 1 + the rank that has been told all so far, or 0 */
        _Atomic uint64_t answered;
    } hosts[];
};

static int own_host(const sley_comm *comm)
{
    return comm->hosts->host_of[comm->rank];
}

int64_t sley_news_interval_ns(int hosts)
{
    return BEAT_NS * sley_min(sley_div_up(hosts, 16), 10);
}

static int64_t beat_interval_ns(const sley_comm *comm)
{
    return sley_news_interval_ns(comm->hosts->count);
}

int64_t sley_news_lag_ns(const sley_comm *comm)
{
    return comm->news ? beat_interval_ns(comm) + SLEY_TICK_NS : 0;
}

bool sley_news_is_stale(const sley_comm *comm, int rank)
{
    const struct sley_remote_member *host = sley_mirror_host(comm, comm->hosts->host_of[rank]);
    return sley_now_ns() - atomic_load(&host->heard_ns) > SLEY_PARTING_US * INT64_C(1000);
}

sley_status sley_news_open(sley_comm *comm)
{
    size_t bytes = sizeof *comm->news + comm->hosts->count * sizeof *comm->news->hosts;
    comm->news = sley_pool_alloc(&comm->pool, bytes, "news of other hosts");
    atomic_store(&sley_comm_member(comm, comm->rank)->network.beat_ns, sley_now_ns());
    return comm->news ? SLEY_OK : SLEY_ENOMEM;
}

bool sley_news_is_asleep(const sley_comm *comm, int rank)
{
    return comm->news && !sley_comm_is_remote(comm, rank) &&
           sley_now_ns() - atomic_load(&sley_comm_member(comm, rank)->network.beat_ns) >= ASLEEP_NS;
}

static int local_speaker(const sley_comm *comm)
{
    for (int i = 0; i < comm->hosts->local_of[comm->rank]; i++) {
        int rank = sley_host_rank(comm->hosts, own_host(comm), i);
        if (!sley_member_gone(sley_comm_member(comm, rank)) && !sley_news_is_asleep(comm, rank))
            return rank;
    }
    return comm->rank;
}

/* The rank of `host` to send to: its speaker, or `turn` ranks further on. -1 if all have gone. */
static int listener_of(const sley_comm *comm, int host, int64_t turn)
{
    int count = sley_host_size(comm->hosts, host);
    int speaker = atomic_load(&sley_mirror_host(comm, host)->speaker);
    for (int i = 0; i < count; i++) {
        int rank = sley_host_rank(comm->hosts, host, (int)((speaker + turn + i) % count));
        if (!sley_member_gone(sley_comm_member(comm, rank)))
            return rank;
    }
    return -1;
}

static void send_beat(sley_comm *comm, int peer, enum beat_kind kind, uint64_t question)
{
    int64_t now = sley_now_ns();
    struct beat beat = {now, question, kind, comm->hosts->local_of[local_speaker(comm)],
                        atomic_load(&sley_mirror_host(comm, comm->hosts->host_of[peer])->shift_ns)};
    sley_notice_send(comm, peer, SLEY_NOTICE_BEAT, &beat, sizeof beat);
}

/* The failure goes first, so that ranks which have left because of it are not blamed. */
static void send_records(sley_comm *comm, int peer, const struct sley_rankset *only)
{
    if (!only)
        sley_mirror_send_failure(comm, peer);
    for (int i = 0; i < sley_host_size(comm->hosts, own_host(comm)); i++) {
        if (!only || sley_rankset_has(only, i))
            sley_mirror_send_record(comm, peer, sley_host_rank(comm->hosts, own_host(comm), i),
                                    false);
    }
}

/* Each shift is the clocks' difference plus the way's delay, which their difference cancels. If
 * neither is negative the clocks may well be one and the same. */
static void set_trace_clock(const sley_comm *comm, int64_t their_shift_ns)
{
    int64_t shift_ns = atomic_load(&sley_mirror_host(comm, 0)->shift_ns);
    if (comm->control->parent_hash == 0 && their_shift_ns != 0)
        sley_trace_set_shift(shift_ns < 0 || their_shift_ns < 0 ? (their_shift_ns - shift_ns) / 2
                                                                : 0);
}

void sley_news_hear_beat(sley_comm *comm, int from, const void *data, size_t bytes)
{
    struct beat beat;
    int host = comm->hosts->host_of[from];
    if (!sley_read_exactly(&beat, sizeof beat, data, bytes) || beat.speaker < 0)
        return;
    sley_mirror_note_clock(comm, from, beat.sent_ns);
    atomic_store(&sley_mirror_host(comm, host)->heard_ns, sley_now_ns());
    atomic_store(&sley_mirror_host(comm, host)->speaker, beat.speaker);
    if (host == 0)
        set_trace_clock(comm, beat.shift_ns);
    if (beat.kind == QUESTION || beat.kind == FAREWELL) {
        send_records(comm, from, NULL);
        send_beat(comm, from, ANSWER, beat.question);
        /* Only with the answer, since a host that knows of no rank there leaves without a word. */
        if (beat.kind == FAREWELL)
            sley_mirror_part(comm, from);
    } else if (beat.kind == ANSWER) {
        _Atomic uint64_t *answered = &comm->news->hosts[host].answered;
        atomic_store(answered, sley_max((int64_t)atomic_load(answered), (int64_t)beat.question));
        sley_bell_ring(&sley_comm_member(comm, comm->rank)->bell);
    } else if (sley_member_lost(sley_comm_member(comm, from))) {
        sley_mirror_send_failure(comm, from); /* it was only stopped, or cut off */
    }
}

static void lose_host(sley_comm *comm, int host)
{
    for (int i = 0; i < sley_host_size(comm->hosts, host); i++)
        sley_mirror_lose(comm, sley_host_rank(comm->hosts, host, i), SLEY_LOSS_SILENT);
}

static void speak_to(sley_comm *comm, int host, const struct sley_rankset *changed, bool failed,
                     int64_t now)
{
    struct sley_news *news = comm->news;
    int64_t silence =
        now - sley_max(atomic_load(&sley_mirror_host(comm, host)->heard_ns), news->watching_ns);
    int64_t limit_us = sley_setting_number(SLEY_SETTING_HEARTBEAT_TIMEOUT);
    /* On a slow link, heartbeats queue behind data. */
    int64_t quiet = sley_min(silence, now - atomic_load(&sley_mirror_host(comm, host)->traffic_ns));
    if (limit_us > 0 && quiet / 1000 > limit_us && quiet > 3 * beat_interval_ns(comm))
        lose_host(comm, host);
    /* If both hosts' speakers have stopped, their successors must find each other. */
    int listener = listener_of(comm, host, silence / (4 * beat_interval_ns(comm)));
    if (listener < 0)
        return;
    const struct sley_node_link *link = sley_network_link(comm->transport, listener);
    if (link && atomic_load(&link->pending) > BACKLOG) {
        news->hosts[host].told = 0;
        return;
    }
    bool follows = news->hosts[host].told == listener + 1;
    if (follows && failed)
        sley_mirror_send_failure(comm, listener);
    send_records(comm, listener, follows ? changed : NULL);
    news->hosts[host].told = listener + 1;
    send_beat(comm, listener, HEARTBEAT, 0);
}

static void speak(sley_comm *comm, int64_t now)
{
    struct sley_news *news = comm->news;
    struct sley_rankset changed = {0};
    for (int i = 0; i < sley_host_size(comm->hosts, own_host(comm)); i++) {
        uint64_t digest = sley_mirror_digest(comm, sley_host_rank(comm->hosts, own_host(comm), i));
        if (digest != news->digests[i])
            sley_rankset_add(&changed, i);
        news->digests[i] = digest;
    }
    bool failed =
        atomic_load(&comm->control->failed_by) != 0 && sley_rankset_next(&changed, 0) >= 0;
    for (int host = 0; host < comm->hosts->count; host++) {
        news->hosts[host].told = news->beat_ns == 0 ? 0 : news->hosts[host].told;
        if (host != own_host(comm))
            speak_to(comm, host, &changed, failed, now);
    }
    news->beat_ns = now;
}

static void look_at_links(sley_comm *comm, int64_t now)
{
    for (int rank = 0; rank < comm->size; rank++) {
        if (sley_network_has_heard(comm->transport, rank))
            atomic_store(&sley_mirror_host(comm, comm->hosts->host_of[rank])->traffic_ns, now);
        const struct sley_node_link *link = sley_network_link(comm->transport, rank);
        if (link && atomic_load(&link->broken))
            sley_mirror_lose(comm, rank, SLEY_LOSS_BROKEN);
    }
}

static void tell(sley_comm *comm, int peer)
{
    sley_mirror_send_failure(comm, peer);
    sley_mirror_send_record(comm, peer, comm->rank, false);
}

static void tell_all_hosts(sley_comm *comm)
{
    for (int host = 0; host < comm->hosts->count; host++) {
        int listener = host == own_host(comm) ? -1 : listener_of(comm, host, 0);
        if (listener >= 0)
            tell(comm, listener);
    }
}

void sley_news_tick(sley_comm *comm)
{
    struct sley_news *news = comm->news;
    struct sley_member *self = sley_comm_member(comm, comm->rank);
    int64_t now = sley_now_ns();
    atomic_store(&self->network.beat_ns, now);
    if (!atomic_load(&comm->control->started))
        return;
    look_at_links(comm, now);
    bool speaks = local_speaker(comm) == comm->rank;
    uint32_t failed_by = atomic_load(&comm->control->failed_by);
    if (failed_by != 0 && !news->told_failure && (speaks || (int)failed_by - 1 == comm->rank)) {
        news->told_failure = true;
        tell_all_hosts(comm);
    }
    /* Time for which this process was suspended does not count against the others. */
    if (news->beat_ns == 0 || now - news->tick_ns > 10 * SLEY_TICK_NS)
        news->watching_ns = now;
    news->tick_ns = now;
    if (!speaks)
        news->beat_ns = 0;
    else if (now - news->beat_ns > beat_interval_ns(comm) - SLEY_TICK_NS / 2)
        speak(comm, now);
}

struct inquiry {
    sley_comm *comm;
    uint64_t question;
    int64_t asked_ns;
    int64_t silent_ns; /* a host that has not been heard since then is not waited for */
    int round;
    uint16_t asked[SLEY_MAX_RANKS]; /* for each host */
};

static bool is_owed(const struct inquiry *inquiry, int host)
{
    const sley_comm *comm = inquiry->comm;
    return host != own_host(comm) &&
           atomic_load(&comm->news->hosts[host].answered) < inquiry->question &&
           listener_of(comm, host, 0) >= 0;
}

static bool all_answered(void *arg)
{
    const struct inquiry *inquiry = arg;
    int host = 0;
    while (host < inquiry->comm->hosts->count &&
           (!is_owed(inquiry, host) ||
            atomic_load(&sley_mirror_host(inquiry->comm, host)->heard_ns) < inquiry->silent_ns))
        host++;
    return host == inquiry->comm->hosts->count;
}

/* Ask those that owe an answer: anew if it is long in coming, or if the one asked has gone. */
static sley_status ask(void *arg)
{
    struct inquiry *inquiry = arg;
    sley_comm *comm = inquiry->comm;
    int64_t now = sley_now_ns();
    bool again = now - inquiry->asked_ns > ASK_AGAIN_NS;
    for (int host = 0; host < comm->hosts->count; host++) {
        if (!is_owed(inquiry, host) ||
            (!again && !sley_member_gone(sley_comm_member(comm, inquiry->asked[host]))))
            continue;
        int listener = listener_of(comm, host, inquiry->round);
        if (listener < 0)
            continue;
        inquiry->asked[host] = (uint16_t)listener;
        tell(comm, listener);
        send_beat(comm, listener, atomic_load(&comm->parting) ? FAREWELL : QUESTION,
                  inquiry->question);
    }
    inquiry->round += again;
    inquiry->asked_ns = again ? now : inquiry->asked_ns;
    return SLEY_OK;
}

void sley_news_exchange(sley_comm *comm, int64_t timeout_us)
{
    if (!comm->news)
        return;
    struct sley_error callers = *sley_error_last();
    sley_node_lock();
    struct inquiry inquiry = {.comm = comm, .question = ++comm->news->questions};
    sley_node_unlock();
    inquiry.silent_ns = sley_now_ns() - timeout_us * 1000 - sley_news_lag_ns(comm);
    ask(&inquiry);
    sley_wait(&(struct sley_wait){.ready = all_answered,
                                  .poll = ask,
                                  .arg = &inquiry,
                                  .bell = &sley_comm_member(comm, comm->rank)->bell,
                                  .patience = comm->patience,
                                  .timeout_us = timeout_us});
    sley_error_raise(&callers);
}
