#include "comm/meeting.h"

#include "base/trace.h"
#include "comm/network/mirror.h"
#include "comm/network/news.h"
#include "comm/watch/lag.h"
#include "comm/watch/slow.h"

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

/* Whether `rank` is in `phase` of a meeting with the hash that `mark` has. */
static bool is_at(const struct meeting *meeting, int rank, uint64_t mark,
                  enum sley_seat_phase phase)
{
    uint64_t theirs = atomic_load(&seat_of(meeting, rank)->mark);
    return (theirs & ~SLEY_MARK_COUNTER) == ((mark & SLEY_MARK_HASH) | phase);
}

/* The first member, from rank `from` up, that is not waiting here; -1 if all are. */
static int first_absent(const struct meeting *meeting, int from)
{
    int rank = sley_rankset_next(meeting->list, from);
    while (rank >= 0 && is_at(meeting, rank, meeting->mark, SLEY_SEAT_WAITING))
        rank = sley_rankset_next(meeting->list, rank + 1);
    return rank;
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
    return sley_verdict_find(meeting->comm, &verdict, meeting->list, first_arrival_ns(meeting)) >=
           0;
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

static void release_all(const struct meeting *meeting)
{
    struct sley_seat *own = seat_of(meeting, meeting->leader);
    int64_t first_ns = first_arrival_ns(meeting);
    atomic_store(&own->mark, (meeting->mark & ~SLEY_MARK_PHASE) | SLEY_SEAT_RELEASING);
    for (int r = meeting->leader; (r = sley_rankset_next(meeting->list, r + 1)) >= 0;)
        sley_seat_release(meeting->comm, r, meeting->mark, first_ns);
    atomic_store(&own->mark, meeting->mark & ~SLEY_MARK_PHASE);
    sley_lag_charge(sley_lag_of(meeting->comm, meeting->leader, true),
                    meeting->since_ns - first_ns);
}

/* Fail with another member's verdict, if there is one. */
static sley_status follow_verdict(const struct meeting *meeting)
{
    struct sley_verdict verdict;
    int author = sley_verdict_find(meeting->comm, &verdict, meeting->list, meeting->since_ns);
    return author < 0 ? SLEY_OK : sley_verdict_raise(meeting->comm, &verdict, author);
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
    sley_verdict_publish(comm, comm->rank, verdict, now);
    return sley_verdict_raise(meeting->comm, verdict, comm->rank);
}

/* Whether `rank` waits for this one in a meeting with another list, which goes to `list`. It may
 * also just be on its way out of the meeting before, by release or by verdict. */
static bool clashes(const struct meeting *meeting, int rank, struct sley_rankset *list)
{
    struct sley_seat *seat = seat_of(meeting, rank);
    uint64_t mark = atomic_load(&seat->mark);
    if ((mark & SLEY_MARK_PHASE) != SLEY_SEAT_WAITING ||
        ((mark ^ meeting->mark) & SLEY_MARK_HASH) == 0)
        return false;
    sley_words_load(list, seat->list, sizeof *list);
    struct sley_verdict verdict;
    return sley_rankset_has(list, meeting->comm->rank) &&
           !is_at(meeting, sley_rankset_next(list, 0), mark, SLEY_SEAT_RELEASING) &&
           sley_verdict_find(meeting->comm, &verdict, list, atomic_load(&seat->since_ns)) < 0 &&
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
        is_at(meeting, meeting->leader, meeting->mark, SLEY_SEAT_RELEASING) || released(meeting))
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
    if ((atomic_load(&seat->mark) & SLEY_MARK_PHASE) != SLEY_SEAT_REFUSED)
        return false;
    int64_t when = atomic_load(&seat->since_ns);
    return when > seat_of(meeting, meeting->comm->rank)->refusals_from_ns &&
           sley_now_ns() - sley_max(when, meeting->since_ns) > SECOND_TRY_NS;
}

/* `rank` may have left only because it found that another member had died. */
static int first_cause(const struct meeting *meeting, int rank)
{
    for (int r = 0; (r = sley_rankset_next(meeting->list, r)) >= 0; r++) {
        struct sley_member *member = sley_comm_member(meeting->comm, r);
        if (sley_member_probe(member) == SLEY_MEMBER_DEAD && !atomic_load(&member->excused))
            return r;
    }
    return rank;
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
    if (rank != meeting->leader &&
        is_at(meeting, meeting->leader, meeting->mark, SLEY_SEAT_RELEASING))
        return SLEY_OK;
    if (verdict.status == SLEY_EPEER)
        verdict.other = first_cause(meeting, rank);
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
    return is_at(meeting, rank, meeting->mark, SLEY_SEAT_WAITING) &&
           sley_verdict_find(meeting->comm, &verdict, meeting->list,
                             atomic_load(&seat_of(meeting, rank)->since_ns)) < 0;
}

/* The members that hold the meeting up: if all have come, the leader. */
static struct sley_rankset find_absent(const struct meeting *meeting)
{
    struct sley_rankset absent = {0};
    bool releasing = is_at(meeting, meeting->leader, meeting->mark, SLEY_SEAT_RELEASING);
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
    return (atomic_load(&seat->mark) + SLEY_MARK_PHASE + 1) & SLEY_MARK_COUNTER;
}

void sley_meeting_refuse(sley_comm *comm)
{
    struct sley_seat *seat = &sley_comm_member(comm, comm->rank)->seat;
    atomic_store(&seat->since_ns, sley_now_ns());
    atomic_store(&seat->mark, next_counter(seat) | SLEY_SEAT_REFUSED);
    /* The others may be refusing the same call, and this rank's next try must not trip on that. */
    seat->refusals_from_ns = INT64_MAX;
}

static void take_seat(struct meeting *meeting)
{
    struct sley_seat *seat = seat_of(meeting, meeting->comm->rank);
    meeting->mark = (sley_rankset_hash(meeting->list) & SLEY_MARK_HASH) | next_counter(seat) |
                    SLEY_SEAT_WAITING;
    meeting->verdicts_seen = atomic_load(&meeting->comm->control->verdicts);
    meeting->since_ns = sley_now_ns();
    sley_words_store(seat->list, meeting->list, sizeof *meeting->list);
    /* Release, as the list's words are: sley_seat_read() checks both against the mark. */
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
                                                    &meeting.mark, meeting.mark & ~SLEY_MARK_PHASE);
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
