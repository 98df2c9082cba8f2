#include "comm/blame.h"

#include "comm/network/news.h"

#include <inttypes.h>
#include <string.h>

/* A rank that polled this lately is waiting for another. Polls are 32 ms apart at most. */
#define STILL_WAITING_NS 250000000
#define BENEFIT_OF_DOUBT_NS 250000000
#define RANKS_IN_DETAIL 8

#define SAY(...) sley_append(error->message, sizeof error->message, __VA_ARGS__)

static const struct sley_flight *flight_of(const sley_comm *comm, int rank)
{
    return &sley_comm_member(comm, rank)->flight;
}

static void say_call(struct sley_error *error, const sley_comm *comm, int rank, uint64_t number)
{
    sley_flight_describe(error->message, sizeof error->message, flight_of(comm, rank), number);
}

/* How many ranks are known to have made the call that `rank` made. */
static int followers(const sley_comm *comm, int rank, uint64_t number)
{
    struct sley_stamp theirs;
    struct sley_stamp other;
    int count = 0;
    bool known = sley_flight_stamp(flight_of(comm, rank), number, &theirs);
    for (int r = 0; known && r < comm->size; r++) {
        count += sley_flight_stamp(flight_of(comm, r), number, &other) &&
                 memcmp(&theirs, &other, sizeof other) == 0;
    }
    return count;
}

/* The planner's choice is worth showing only where the calls are otherwise the same. */
static void say_choice(struct sley_error *error, struct sley_stamp stamp, struct sley_stamp other)
{
    other.width = stamp.width;
    bool planned = stamp.kind == SLEY_CALL_ALLREDUCE || stamp.kind == SLEY_CALL_ALLREDUCE_NORM;
    if (!planned || memcmp(&stamp, &other, sizeof stamp) != 0)
        return;
    SAY(" by ");
    sley_append_choice(error->message, sizeof error->message, stamp.width);
}

/* Show both calls. The fault lies with a rank that refused, else with the one that fewer agree
 * with, else with both. */
static sley_status fail_differ(const sley_comm *comm, int peer, uint64_t number)
{
    const int pair[2] = {(int)sley_min(comm->rank, peer), (int)sley_max(comm->rank, peer)};
    bool refused[2];
    int support[2];
    struct sley_stamp stamps[2] = {{0}};
    for (int i = 0; i < 2; i++) {
        refused[i] =
            sley_flight_stamp(flight_of(comm, pair[i]), number, &stamps[i]) && stamps[i].refused;
        support[i] = refused[i] ? -1 : followers(comm, pair[i], number);
    }
    struct sley_error *error = sley_error_last();
    sley_fail(refused[0] || refused[1] ? SLEY_EPEER : SLEY_EMISMATCH,
              "the ranks' calls differ at operation %" PRIu64, number);
    for (int i = 0; i < 2; i++) {
        SAY(i == 0 ? ": " : ", but ");
        sley_append_member(error->message, sizeof error->message, comm->control, pair[i]);
        SAY(" called ");
        say_call(error, comm, pair[i], number);
        say_choice(error, stamps[i], stamps[1 - i]);
        if (support[i] <= support[1 - i])
            sley_rankset_add(&error->ranks, pair[i]);
    }
    return error->status;
}

static bool calls_differ(const sley_comm *comm, int peer, uint64_t number)
{
    struct sley_stamp ours;
    struct sley_stamp theirs;
    return sley_flight_stamp(flight_of(comm, comm->rank), number, &ours) &&
           sley_flight_stamp(flight_of(comm, peer), number, &theirs) &&
           !(ours.refused && theirs.refused) && memcmp(&ours, &theirs, sizeof ours) != 0;
}

/* The first operation, up to the call's, on which the two records differ; 0 if there is none. */
static uint64_t first_difference(const struct sley_call *call, int peer)
{
    uint64_t entered = atomic_load(&flight_of(call->comm, peer)->entered);
    /* Only by refusing calls can either get so far ahead that the records no longer meet. */
    if (entered >= call->number + SLEY_FLIGHT_DEPTH)
        return call->number;
    /* A rank that finished a call has checked it, unless it refused it. So the search goes back
     * only through this rank's own refusals. */
    uint64_t number = call->number;
    struct sley_stamp stamp;
    while (sley_flight_stamp(flight_of(call->comm, call->comm->rank), number - 1, &stamp) &&
           stamp.refused)
        number--;
    for (; number <= call->number && number <= entered; number++) {
        if (calls_differ(call->comm, peer, number))
            return number;
    }
    return 0;
}

/* A rank whose connection has just closed may have done its share: its mirror is too old to tell,
 * but the operation will then end by itself. */
static bool may_have_finished(const sley_comm *comm, int peer)
{
    const struct sley_remote_member *network = &sley_comm_member(comm, peer)->network;
    return atomic_load(&network->loss) == SLEY_LOSS_BROKEN &&
           sley_now_ns() - atomic_load(&network->gone_ns) < BENEFIT_OF_DOUBT_NS;
}

static sley_status fail_gone(const struct sley_call *call, int peer)
{
    sley_comm *comm = call->comm;
    struct sley_error *error = sley_error_last();
    sley_fail_gone(comm->control, peer);
    bool inside = atomic_load(&flight_of(comm, peer)->entered) >= call->number;
    SAY(" %s operation %" PRIu64 ", ", inside ? "during" : "before", call->number);
    say_call(error, comm, comm->rank, call->number);
    return SLEY_EPEER;
}

sley_status sley_blame_death(const struct sley_call *call, const int *ranks, int count)
{
    for (int i = 0; i < count; i++) {
        if (sley_member_probe(sley_comm_member(call->comm, ranks[i])) == SLEY_MEMBER_DEAD)
            return fail_gone(call, ranks[i]);
    }
    return SLEY_OK;
}

sley_status sley_blame_peer(const struct sley_call *call, int peer)
{
    sley_comm *comm = call->comm;
    /* First, so that all that a rank did before it went is seen below. */
    bool gone = sley_member_gone(sley_comm_member(comm, peer));
    uint64_t number = first_difference(call, peer);
    if (number != 0)
        return fail_differ(comm, peer, number);
    if (!gone || atomic_load(&flight_of(comm, peer)->finished) >= call->number ||
        may_have_finished(comm, peer))
        return SLEY_OK;
    return fail_gone(call, peer);
}

sley_status sley_blame_mismatch(const struct sley_call *call, int peer)
{
    sley_news_exchange(call->comm, SLEY_PARTING_US);
    uint64_t number = first_difference(call, peer);
    if (number == 0)
        number = sley_min(call->number, atomic_load(&flight_of(call->comm, peer)->entered));
    return fail_differ(call->comm, peer, number);
}

void sley_append_whereabouts(char *text, size_t size, const struct sley_control *control,
                             const struct sley_rankset *ranks)
{
    int rank = sley_rankset_next(ranks, 0);
    for (int i = 0; rank >= 0 && i < RANKS_IN_DETAIL; i++) {
        const struct sley_flight *flight = &control->members[rank].flight;
        uint64_t entered = atomic_load(&flight->entered);
        sley_append(text, size, "; ");
        sley_append_member(text, size, control, rank);
        if (entered == 0) {
            sley_append(text, size, " has entered no operation");
        } else {
            bool finished = atomic_load(&flight->finished) >= entered;
            sley_append(text, size, " last %s operation %" PRIu64 ", ",
                        finished ? "finished" : "entered", entered);
            sley_flight_describe(text, size, flight, entered);
        }
        rank = sley_rankset_next(ranks, rank + 1);
    }
}

static int awaited_by(const sley_comm *comm, int rank)
{
    return (int)atomic_load(&flight_of(comm, rank)->awaited);
}

/* A waiter that gets no CPU stops polling too. It is still not the cause while the rank that it
 * waited for has yet to finish that operation, and has been silent for longer. */
static bool waits_for_quieter(const sley_comm *comm, int rank)
{
    const struct sley_flight *flight = flight_of(comm, rank);
    const struct sley_flight *awaited = flight_of(comm, awaited_by(comm, rank));
    uint64_t number = atomic_load(&flight->entered);
    return atomic_load(&flight->finished) < number && atomic_load(&awaited->finished) < number &&
           atomic_load(&awaited->polled_ns) < atomic_load(&flight->polled_ns);
}

static bool is_waiting(const sley_comm *comm, int rank, int64_t now)
{
    const struct sley_flight *flight = flight_of(comm, rank);
    bool busy = atomic_load(&flight->finished) < atomic_load(&flight->entered) ||
                atomic_load(&flight->in_messages);
    /* Between hosts its record may be old, or it may be asking for news before it lays blame. */
    int64_t slack = comm->news ? sley_news_lag_ns(comm) + SLEY_ANSWER_US * INT64_C(1000) : 0;
    return (busy && now - atomic_load(&flight->polled_ns) < STILL_WAITING_NS + slack) ||
           waits_for_quieter(comm, rank);
}

bool sley_rank_is_waiting(const sley_comm *comm, int rank)
{
    return is_waiting(comm, rank, sley_now_ns());
}

/* Ranks whose calls agree never wait in a circle. One of them is waiting for a message instead; or
 * it has stopped since it recorded its wait, and so has polled less lately than the rest. */
static int culprit_in_circle(const sley_comm *comm, int rank)
{
    struct sley_rankset seen = {0};
    int quietest = rank;
    for (; !sley_rankset_has(&seen, rank); rank = awaited_by(comm, rank)) {
        sley_rankset_add(&seen, rank);
        if (atomic_load(&flight_of(comm, rank)->in_messages))
            return rank;
        if (atomic_load(&flight_of(comm, rank)->polled_ns) <
            atomic_load(&flight_of(comm, quietest)->polled_ns))
            quietest = rank;
    }
    return quietest;
}

/* Follow who waits for whom, from `rank`, to the one that waits for nobody. */
static int end_of_chain(const sley_comm *comm, int rank, int64_t now)
{
    struct sley_rankset seen = {0};
    for (; is_waiting(comm, rank, now); rank = awaited_by(comm, rank)) {
        if (sley_rankset_has(&seen, rank))
            return culprit_in_circle(comm, rank);
        sley_rankset_add(&seen, rank);
    }
    return rank;
}

struct sley_rankset sley_blame_beyond(sley_comm *comm, const struct sley_rankset *awaited)
{
    sley_news_exchange(comm, SLEY_ANSWER_US);
    int64_t now = sley_now_ns();
    struct sley_rankset ends = {0};
    for (int r = sley_rankset_next(awaited, 0); r >= 0; r = sley_rankset_next(awaited, r + 1)) {
        int end = end_of_chain(comm, r, now);
        if (end != comm->rank && !is_waiting(comm, end, now))
            sley_rankset_add(&ends, end);
    }
    return ends;
}

/* Fails with `status` unless it finds a death or a mismatch. `how` is "timed out after". */
static sley_status blame_wait(const struct sley_call *call, int peer, sley_status status,
                              const char *how, double seconds)
{
    sley_comm *comm = call->comm;
    sley_news_exchange(comm, SLEY_ANSWER_US);
    int64_t now = sley_now_ns();
    /* However long ago this rank last polled, it knows that it is waiting. */
    atomic_store(&sley_comm_member(comm, comm->rank)->flight.polled_ns, now);
    struct sley_rankset late = {0};
    for (int r = 0; r < comm->size; r++) {
        sley_status st = sley_blame_peer(call, r);
        if (st != SLEY_OK)
            return st;
        /* One that is held up in the operation before is a victim, not the cause. */
        if (atomic_load(&flight_of(comm, r)->entered) < call->number && !is_waiting(comm, r, now))
            sley_rankset_add(&late, r);
    }
    bool absent = sley_rankset_next(&late, 0) >= 0;
    if (!absent) {
        int end = end_of_chain(comm, peer, now);
        sley_rankset_add(&late, end);
        absent = atomic_load(&flight_of(comm, end)->in_messages);
    }

    struct sley_error *error = sley_error_last();
    sley_fail(status, "operation %" PRIu64 ", ", call->number);
    error->ranks = late;
    say_call(error, comm, comm->rank, call->number);
    SAY(", %s %g s: ", how, seconds);
    sley_append_ranks(error->message, sizeof error->message, &late);
    SAY(absent ? " did not arrive" : " stalled");
    sley_append_whereabouts(error->message, sizeof error->message, comm->control, &late);
    return status;
}

sley_status sley_blame_stall(const struct sley_call *call, int peer)
{
    return blame_wait(call, peer, SLEY_ETIMEDOUT, "timed out after",
                      (double)call->timeout_us / 1e6);
}

sley_status sley_blame_delay(const struct sley_call *call, int peer, int64_t since_ns)
{
    int64_t tenths = (sley_now_ns() - since_ns) / 100000000;
    return blame_wait(call, peer, SLEY_EPENDING, "is still waiting after", (double)tenths / 10);
}
