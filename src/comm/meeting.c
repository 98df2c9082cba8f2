#include "comm/meeting.h"

#include "base/trace.h"
#include "comm/network/mirror.h"
#include "comm/network/news.h"
#include "comm/watch/lag.h"
#include "comm/watch/slow.h"

#include <string.h>

/* A mark is the list's hash in its upper 40 bits, then a counter of the rank's calls, which keeps
 * one call's mark from passing for the next one's, and the phase in its lowest two. */
enum phase {
    IDLE,
    WAITING,
    RELEASING, /* the leader's, from when all have arrived until it has released them */
    REFUSED    /* from a call with bad arguments until the next */
};

#define PHASE_MASK UINT64_C(3)
#define COUNTER_MASK UINT64_C(0xfffffc)
#define HASH_MASK (~(COUNTER_MASK | PHASE_MASK))

#define DEADLOCK_NS INT64_C(2000000000)

/* A rank that has refused a call gets this long to make it again. */
#define SECOND_TRY_NS INT64_C(500000000)

struct meeting {
    sley_comm *comm;
    const struct sley_rankset *list;
    int leader;
    uint64_t mark; /* this rank's, while it waits */
    int64_t since_ns;
    int next_arrival; /* the leader has seen every member below this */
    int next_probe;
    uint64_t verdicts_seen;
    unsigned aborts;

    bool spans; /* some members are on other hosts */
    struct suspect {
        int rank;
        uint64_t mark;
        int64_t since_ns; /* 0 if there is none */
    } suspect;
};

static struct sley_seat *seat_of(const struct meeting *meeting, int rank)
{
    return &sley_comm_member(meeting->comm, rank)->seat;
}

void sley_seat_read(struct sley_seat_copy *copy, const struct sley_seat *seat)
{
    copy->mark = atomic_load(&seat->mark);
    copy->since_ns = atomic_load(&seat->since_ns);
    sley_words_load(&copy->list, seat->list, sizeof copy->list);
    copy->mark = atomic_load(&seat->mark) == copy->mark ? copy->mark : 0;
    copy->verdict_ns = atomic_load(&seat->verdict_ns);
    sley_words_load(&copy->verdict, seat->verdict, sizeof copy->verdict);
    copy->verdict_ns = atomic_load(&seat->verdict_ns) == copy->verdict_ns ? copy->verdict_ns : 0;
}

static void publish_verdict(const sley_comm *comm, int author, const struct sley_verdict *verdict,
                            int64_t when_ns)
{
    struct sley_seat *seat = &sley_comm_member(comm, author)->seat;
    atomic_store(&seat->verdict_ns, 0);
    sley_words_store(seat->verdict, verdict, sizeof *verdict);
    atomic_store(&seat->verdict_ns, when_ns);
    atomic_fetch_add(&comm->control->verdicts, 1);
    for (int r = 0; (r = sley_rankset_next(&verdict->list, r)) >= 0 && r < comm->size; r++)
        sley_bell_ring(&sley_comm_member(comm, r)->bell);
}

void sley_seat_mirror(const sley_comm *comm, int rank, const struct sley_seat_copy *copy)
{
    struct sley_seat *seat = &sley_comm_member(comm, rank)->seat;
    if (copy->verdict_ns != 0)
        publish_verdict(comm, rank, &copy->verdict, copy->verdict_ns);
    uint64_t shown = atomic_load(&seat->mark);
    bool same_call = ((shown ^ copy->mark) & ~PHASE_MASK) == 0;
    /* News that was under way when a leader here released the rank must not seat it again. */
    if (copy->mark == 0 ||
        (same_call && ((shown & PHASE_MASK) == IDLE || (copy->mark & PHASE_MASK) == WAITING)))
        return;
    if (!same_call) {
        atomic_store(&seat->mark, shown & ~PHASE_MASK);
        sley_words_store(seat->list, &copy->list, sizeof copy->list);
        atomic_store(&seat->since_ns, copy->since_ns);
    }
    atomic_store(&seat->mark, copy->mark);
    sley_ring_local_bells(comm);
}

struct release {
    uint64_t mark;
    int64_t lag_ns;
};

void sley_meeting_hear_release(sley_comm *comm, int from, const void *data, size_t bytes)
{
    (void)from;
    struct sley_member *self = sley_comm_member(comm, comm->rank);
    struct release release;
    if (!sley_notice_read(&release, sizeof release, data, bytes))
        return;
    sley_lag_charge(sley_lag_of(comm, comm->rank, true), release.lag_ns);
    if (atomic_compare_exchange_strong(&self->seat.mark, &release.mark, release.mark & ~PHASE_MASK))
        sley_bell_ring(&self->bell);
}

static bool same_list(const struct sley_rankset *a, const struct sley_rankset *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

/* Whether `rank` is in `phase` of a meeting with the hash that `mark` has. */
static bool is_at(const struct meeting *meeting, int rank, uint64_t mark, enum phase phase)
{
    uint64_t theirs = atomic_load(&seat_of(meeting, rank)->mark);
    return (theirs & ~COUNTER_MASK) == ((mark & HASH_MASK) | phase);
}

/* The first member, from rank `from` up, that is not waiting here; -1 if all are. */
static int first_absent(const struct meeting *meeting, int from)
{
    int rank = sley_rankset_next(meeting->list, from);
    while (rank >= 0 && is_at(meeting, rank, meeting->mark, WAITING))
        rank = sley_rankset_next(meeting->list, rank + 1);
    return rank;
}

/* Find a verdict on a meeting of `list` that was reached after `since_ns`. Returns its author, or
 * -1. */
static int find_verdict(const struct meeting *meeting, struct sley_verdict *verdict,
                        const struct sley_rankset *list, int64_t since_ns)
{
    for (int r = 0; (r = sley_rankset_next(list, r)) >= 0; r++) {
        struct sley_seat *seat = seat_of(meeting, r);
        int64_t when = atomic_load(&seat->verdict_ns);
        if (when <= since_ns)
            continue;
        sley_words_load(verdict, seat->verdict, sizeof *verdict);
        if (atomic_load(&seat->verdict_ns) == when &&
            (same_list(&verdict->list, list) ||
             (verdict->status == SLEY_EMISMATCH && same_list(&verdict->evidence, list))))
            return r;
    }
    return -1;
}

static int64_t first_arrival_ns(const struct meeting *meeting)
{
    int64_t earliest = INT64_MAX;
    for (int r = 0; (r = sley_rankset_next(meeting->list, r)) >= 0; r++)
        earliest = sley_min(earliest, atomic_load(&seat_of(meeting, r)->since_ns));
    return earliest;
}

/* Whether a member's seat is still that of a call which has failed, and which it will leave. */
static bool any_overtaken(const struct meeting *meeting)
{
    if (atomic_load(&meeting->comm->control->verdicts) == 0)
        return false;
    struct sley_verdict verdict;
    return find_verdict(meeting, &verdict, meeting->list, first_arrival_ns(meeting)) >= 0;
}

static bool all_arrived(void *arg)
{
    struct meeting *meeting = arg;
    int absent = first_absent(meeting, meeting->next_arrival);
    /* One that was seen long ago may have given up since. */
    if (absent < 0 && meeting->next_arrival > 0)
        absent = first_absent(meeting, 0);
    meeting->next_arrival = (int)sley_max(absent, 0);
    return absent < 0 && !any_overtaken(meeting);
}

static bool released(void *arg)
{
    const struct meeting *meeting = arg;
    return atomic_load(&seat_of(meeting, meeting->comm->rank)->mark) != meeting->mark;
}

static void release_member(const struct meeting *meeting, int rank, int64_t first_ns)
{
    sley_comm *comm = meeting->comm;
    struct sley_seat *seat = seat_of(meeting, rank);
    struct release release = {atomic_load(&seat->mark), atomic_load(&seat->since_ns) - first_ns};
    bool remote = meeting->spans && sley_comm_is_remote(comm, rank);
    if ((release.mark & ~COUNTER_MASK) != (meeting->mark & ~COUNTER_MASK))
        return;
    if (!remote)
        sley_lag_charge(sley_lag_of(comm, rank, true), release.lag_ns);
    if (atomic_compare_exchange_strong(&seat->mark, &release.mark, release.mark & ~PHASE_MASK) &&
        remote)
        sley_notice_send(comm, rank, SLEY_NOTICE_RELEASE, &release, sizeof release);
    sley_bell_ring(&sley_comm_member(comm, rank)->bell);
}

static void release_all(const struct meeting *meeting)
{
    struct sley_seat *own = seat_of(meeting, meeting->leader);
    int64_t first_ns = first_arrival_ns(meeting);
    atomic_store(&own->mark, (meeting->mark & ~PHASE_MASK) | RELEASING);
    for (int r = meeting->leader; (r = sley_rankset_next(meeting->list, r + 1)) >= 0;)
        release_member(meeting, r, first_ns);
    atomic_store(&own->mark, meeting->mark & ~PHASE_MASK);
    sley_lag_charge(sley_lag_of(meeting->comm, meeting->leader, true),
                    meeting->since_ns - first_ns);
}

static sley_status raise_verdict(const struct meeting *meeting, const struct sley_verdict *verdict,
                                 int author)
{
    struct sley_control *control = meeting->comm->control;
    struct sley_error error = {.status = (sley_status)verdict->status};
    char *text = error.message;
    const size_t size = sizeof error.message;
    if (error.status == SLEY_ETIMEDOUT) {
        error.ranks = verdict->evidence;
        sley_append(text, size,
                    "a barrier timed out after %g s: ", (double)verdict->timeout_us / 1e6);
        sley_append_ranks(text, size, &error.ranks);
        sley_append(text, size, " did not arrive; the first is ");
        sley_append_member(text, size, control, sley_rankset_next(&error.ranks, 0));
        sley_append(text, size, ". The barrier was among ");
    } else if (error.status == SLEY_EINVAL) {
        error.status = SLEY_EPEER;
        sley_rankset_add(&error.ranks, (int)verdict->other);
        sley_append_member(text, size, control, (int)verdict->other);
        sley_append(text, size, " refused its own arguments to a barrier among ");
    } else if (error.status == SLEY_EPEER) {
        sley_fail_gone(control, (int)verdict->other);
        error = *sley_error_last();
        sley_append(text, size, " before a barrier among ");
    } else {
        sley_rankset_add(&error.ranks, author);
        sley_rankset_add(&error.ranks, (int)verdict->other);
        sley_append(text, size, "the ranks' calls differ: rank %d ", (int)verdict->other);
        if (verdict->operation != 0) {
            sley_append(text, size, "waits for all ranks in ");
            sley_flight_describe(text, size, &control->members[verdict->other].flight,
                                 verdict->operation);
        } else {
            sley_append(text, size, "is at a barrier among ");
            sley_append_ranks(text, size, &verdict->evidence);
        }
        sley_append(text, size, ", but rank %d is at a barrier among ", author);
    }
    sley_append_ranks(text, size, &verdict->list);
    return sley_error_raise(&error);
}

/* Fail with another member's verdict, if there is one. */
static sley_status follow_verdict(const struct meeting *meeting)
{
    struct sley_verdict verdict;
    int author = find_verdict(meeting, &verdict, meeting->list, meeting->since_ns);
    return author < 0 ? SLEY_OK : raise_verdict(meeting, &verdict, author);
}

/* Fail with this rank's own verdict, unless a member has one already: the evidence may then be
 * only that others have followed it and left. */
static sley_status pass_verdict(const struct meeting *meeting, struct sley_verdict *verdict)
{
    /* Dated before the search. If that misses a verdict, its author tries again only after this
     * time, and so does not take ours for news of its new call. */
    int64_t now = sley_now_ns();
    sley_status st = follow_verdict(meeting);
    if (st != SLEY_OK)
        return st;
    sley_comm *comm = meeting->comm;
    verdict->list = *meeting->list;
    publish_verdict(comm, comm->rank, verdict, now);
    return raise_verdict(meeting, verdict, comm->rank);
}

/* Whether `rank` waits for this one in a meeting with another list, which goes to `list`. It may
 * also just be on its way out of the meeting before, by release or by verdict. */
static bool clashes(const struct meeting *meeting, int rank, struct sley_rankset *list)
{
    struct sley_seat *seat = seat_of(meeting, rank);
    uint64_t mark = atomic_load(&seat->mark);
    if ((mark & PHASE_MASK) != WAITING || ((mark ^ meeting->mark) & HASH_MASK) == 0)
        return false;
    sley_words_load(list, seat->list, sizeof *list);
    struct sley_verdict verdict;
    return sley_rankset_has(list, meeting->comm->rank) &&
           !is_at(meeting, sley_rankset_next(list, 0), mark, RELEASING) &&
           find_verdict(meeting, &verdict, list, atomic_load(&seat->since_ns)) < 0 &&
           atomic_load(&seat->mark) == mark;
}

/* Fail if `rank` waits for ever in a collective that this rank has not entered. Each would wait for
 * the other, so the communicator fails too. The delay lets it notice a death, and come after all.
 */
static sley_status check_deadlock(struct meeting *meeting, int rank)
{
    sley_comm *comm = meeting->comm;
    const struct sley_flight *theirs = &sley_comm_member(comm, rank)->flight;
    uint64_t number = atomic_load(&theirs->endless);
    if (number <= atomic_load(&sley_comm_member(comm, comm->rank)->flight.entered) ||
        number <= atomic_load(&theirs->finished) ||
        sley_now_ns() - meeting->since_ns < DEADLOCK_NS || atomic_load(&comm->control->failed_by) ||
        is_at(meeting, meeting->leader, meeting->mark, RELEASING) || released(meeting))
        return SLEY_OK;
    struct sley_verdict verdict = {.status = SLEY_EMISMATCH, .other = rank, .operation = number};
    pass_verdict(meeting, &verdict);
    return sley_control_fail(comm->control, comm->rank);
}

/* News of a member's next step can overtake this rank's release. So between hosts, what speaks
 * against a member must hold for a while. A seat in an earlier meeting looks like a clash for as
 * long as its host's news is late, so a clash must hold for longer. */
static bool has_held(struct meeting *meeting, int rank, sley_status charge)
{
    bool holds = charge != SLEY_OK;
    int lags = charge == SLEY_EMISMATCH ? 20 : 3;
    struct suspect *suspect = &meeting->suspect;
    uint64_t mark = atomic_load(&seat_of(meeting, rank)->mark);
    if (suspect->rank == rank && (!holds || suspect->mark != mark))
        suspect->since_ns = 0;
    if (holds && suspect->since_ns == 0)
        *suspect = (struct suspect){rank, mark, sley_now_ns()};
    return holds && suspect->rank == rank &&
           sley_now_ns() - suspect->since_ns > lags * sley_news_lag_ns(meeting->comm);
}

/* A refusal fails one call of each member. */
static bool has_refused(const struct meeting *meeting, int rank)
{
    struct sley_seat *seat = seat_of(meeting, rank);
    if ((atomic_load(&seat->mark) & PHASE_MASK) != REFUSED)
        return false;
    int64_t when = atomic_load(&seat->since_ns);
    return when > seat_of(meeting, meeting->comm->rank)->refusals_from_ns &&
           sley_now_ns() - sley_max(when, meeting->since_ns) > SECOND_TRY_NS;
}

static sley_status examine(struct meeting *meeting, int rank)
{
    struct sley_verdict verdict = {.other = rank};
    if (sley_member_gone(sley_comm_member(meeting->comm, rank)))
        verdict.status = SLEY_EPEER;
    else if (has_refused(meeting, rank))
        verdict.status = SLEY_EINVAL;
    else if (clashes(meeting, rank, &verdict.evidence))
        verdict.status = SLEY_EMISMATCH;
    if (meeting->comm->news ? !has_held(meeting, rank, verdict.status) : verdict.status == SLEY_OK)
        return check_deadlock(meeting, rank);
    /* A member that was released before this one is free to have left, or moved on. */
    if (rank != meeting->leader && is_at(meeting, meeting->leader, meeting->mark, RELEASING))
        return SLEY_OK;
    return released(meeting) ? SLEY_OK : pass_verdict(meeting, &verdict);
}

static sley_status check_abort(void *arg)
{
    const struct meeting *meeting = arg;
    if (atomic_load(&meeting->comm->aborted) == meeting->aborts)
        return SLEY_OK;
    return sley_fail(SLEY_EABORTED, "rank %d aborted the communicator", meeting->comm->rank);
}

static sley_status look_around(void *arg)
{
    struct meeting *meeting = arg;
    sley_comm *comm = meeting->comm;
    if (check_abort(meeting) != SLEY_OK)
        return SLEY_EABORTED;
    uint64_t verdicts = atomic_load(&comm->control->verdicts);
    sley_status st = verdicts == meeting->verdicts_seen ? SLEY_OK : follow_verdict(meeting);
    meeting->verdicts_seen = verdicts;
    int start = meeting->next_probe;
    for (int i = 0; st == SLEY_OK && i < SLEY_MEMBERS_PER_POLL; i++) {
        int rank = sley_rankset_next(meeting->list, meeting->next_probe + 1);
        meeting->next_probe = rank < 0 ? meeting->leader : rank;
        st = examine(meeting, meeting->next_probe);
        if (meeting->next_probe == start)
            break;
    }
    return st;
}

/* Whether `rank` waits here, and not still in an earlier call that has failed. */
static bool has_arrived(const struct meeting *meeting, int rank)
{
    struct sley_verdict verdict;
    return is_at(meeting, rank, meeting->mark, WAITING) &&
           find_verdict(meeting, &verdict, meeting->list,
                        atomic_load(&seat_of(meeting, rank)->since_ns)) < 0;
}

/* The members that hold the meeting up: if all have come, the leader. */
static struct sley_rankset find_absent(const struct meeting *meeting)
{
    struct sley_rankset absent = {0};
    bool releasing = is_at(meeting, meeting->leader, meeting->mark, RELEASING);
    for (int r = 0; !releasing && (r = sley_rankset_next(meeting->list, r)) >= 0; r++) {
        if (!has_arrived(meeting, r))
            sley_rankset_add(&absent, r);
    }
    if (sley_rankset_next(&absent, 0) < 0)
        sley_rankset_add(&absent, meeting->leader);
    return absent;
}

static sley_status time_out(const struct meeting *meeting, int64_t timeout_us)
{
    if (meeting->spans)
        sley_news_exchange(meeting->comm, SLEY_ANSWER_US);
    /* A timeout that came from a verdict finds that verdict again, and so spares the search. */
    sley_status st = follow_verdict(meeting);
    if (st != SLEY_OK)
        return st;
    struct sley_verdict verdict = {
        .status = SLEY_ETIMEDOUT, .timeout_us = timeout_us, .evidence = find_absent(meeting)};
    return pass_verdict(meeting, &verdict);
}

static void note_slow(void *arg, int64_t since_ns)
{
    const struct meeting *meeting = arg;
    if (!sley_note_slow(meeting->comm, SLEY_IN_MEETING, -1, since_ns))
        return;
    struct sley_rankset absent = find_absent(meeting);
    sley_warn_slow(meeting->comm, "a barrier with", &absent, since_ns);
}

static uint64_t next_counter(struct sley_seat *seat)
{
    return (atomic_load(&seat->mark) + PHASE_MASK + 1) & COUNTER_MASK;
}

void sley_meeting_refuse(sley_comm *comm)
{
    struct sley_seat *seat = &sley_comm_member(comm, comm->rank)->seat;
    atomic_store(&seat->since_ns, sley_now_ns());
    atomic_store(&seat->mark, next_counter(seat) | REFUSED);
    /* The others may be refusing the same call, and this rank's next try must not trip on that. */
    seat->refusals_from_ns = INT64_MAX;
}

static void take_seat(struct meeting *meeting)
{
    struct sley_seat *seat = seat_of(meeting, meeting->comm->rank);
    meeting->mark = (sley_rankset_hash(meeting->list) & HASH_MASK) | next_counter(seat) | WAITING;
    meeting->verdicts_seen = atomic_load(&meeting->comm->control->verdicts);
    meeting->since_ns = sley_now_ns();
    sley_words_store(seat->list, meeting->list, sizeof *meeting->list);
    atomic_store_explicit(&seat->since_ns, meeting->since_ns, memory_order_release);
    atomic_store(&seat->mark, meeting->mark);
    sley_bell_ring(&sley_comm_member(meeting->comm, meeting->leader)->bell);
    if (meeting->spans && sley_comm_is_remote(meeting->comm, meeting->leader))
        sley_mirror_send_record(meeting->comm, meeting->leader, meeting->comm->rank, true);
}

static sley_status meet(sley_comm *comm, const struct sley_rankset *list, int64_t timeout_us,
                        unsigned aborts)
{
    struct meeting meeting = {.comm = comm,
                              .list = list,
                              .leader = sley_rankset_next(list, 0),
                              .next_probe = comm->rank,
                              .aborts = aborts};
    if (check_abort(&meeting) != SLEY_OK)
        return SLEY_EABORTED;
    for (int r = 0; comm->news && (r = sley_rankset_next(list, r)) >= 0; r++)
        meeting.spans = meeting.spans || sley_comm_is_remote(comm, r);
    struct sley_flush_scope scope = {list, check_abort, &meeting};
    sley_status st =
        comm->transport ? comm->transport->flush(comm->transport, &scope, timeout_us) : SLEY_OK;
    if (st != SLEY_OK)
        return st;
    bool leads = comm->rank == meeting.leader;
    take_seat(&meeting);
    struct sley_wait wait = {.ready = leads ? all_arrived : released,
                             .poll = look_around,
                             .slow = note_slow,
                             .arg = &meeting,
                             .bell = &sley_comm_member(comm, comm->rank)->bell,
                             .patience = comm->patience,
                             .timeout_us = timeout_us,
                             .started_ns = meeting.since_ns};
    st = sley_wait(&wait);
    if (wait.began_ns != 0)
        atomic_fetch_add(&sley_lag_of(comm, comm->rank, true)->wait_ns,
                         sley_now_ns() - wait.began_ns);
    sley_trace_end(comm->first_rank, "operation", "barrier_among",
                   sley_trace_start() ? meeting.since_ns : 0, NULL, 0);
    if (st == SLEY_OK) {
        if (leads)
            release_all(&meeting);
        return SLEY_OK;
    }
    if (st == SLEY_ETIMEDOUT)
        st = time_out(&meeting, timeout_us);
    bool withdrawn = atomic_compare_exchange_strong(&seat_of(&meeting, comm->rank)->mark,
                                                    &meeting.mark, meeting.mark & ~PHASE_MASK);
    /* A next try must come after every verdict on this one, on all hosts. */
    if (withdrawn && meeting.spans)
        sley_news_exchange(comm, SLEY_ANSWER_US);
    return withdrawn ? st : SLEY_OK;
}

sley_status sley_meet(sley_comm *comm, const struct sley_rankset *list, int64_t timeout_us,
                      unsigned aborts)
{
    sley_status st = meet(comm, list, timeout_us, aborts);
    struct sley_seat *seat = &sley_comm_member(comm, comm->rank)->seat;
    if (st != SLEY_OK)
        seat->refusals_from_ns = sley_now_ns();
    else if (seat->refusals_from_ns == INT64_MAX)
        seat->refusals_from_ns = atomic_load(&seat->since_ns);
    return st;
}
