#include "comm/network/mirror.h"

#include <string.h>

/* A writer that has held a mirror for this long has stopped or died. */
#define CLAIM_NS INT64_C(1000000000)
/* Clocks drift apart by less than one part in this many. */
#define DRIFT 5000

#define MAX_FAILURE_TEXT 3840

struct record {
    int32_t rank, state;
    int64_t taken_ns;
    uint32_t excused, in_messages;
    uint64_t entered, finished, endless;
    int64_t polled_ns, awaited;
    struct sley_seat_copy seat;

    /* A brief record ends here. */
    struct {
        uint64_t number;
        int64_t entered_ns;
        uint64_t stamp[SLEY_STAMP_WORDS];
    } ring[SLEY_FLIGHT_DEPTH];
    int64_t vigil[SLEY_VIGIL_WORDS];
    uint64_t refusal_number;
    char refusal[sizeof((struct sley_flight *)0)->refusal];
};

_Static_assert(offsetof(struct sley_vigil, awaited) == (SLEY_VIGIL_WORDS - 1) * sizeof(int64_t),
               "a record has all of the vigil");

static _Atomic int64_t *vigil_word(struct sley_member *member, int index)
{
    return (_Atomic int64_t *)((char *)&member->vigil + index * sizeof(int64_t));
}

#define BRIEF_BYTES offsetof(struct record, ring)

_Static_assert(sizeof(struct record) <= SLEY_MAX_NOTICE, "a record is one notice");

uint64_t sley_mirror_digest(const sley_comm *comm, int rank)
{
    struct sley_member *member = sley_comm_member(comm, rank);
    const struct sley_flight *flight = &member->flight;
    const uint64_t words[] = {sley_member_probe(member),
                              atomic_load(&member->excused),
                              atomic_load(&flight->entered),
                              atomic_load(&flight->finished),
                              atomic_load(&flight->polled_ns),
                              atomic_load(&flight->in_messages),
                              atomic_load(&member->vigil.polled_ns),
                              atomic_load(&member->seat.mark),
                              atomic_load(&member->seat.verdict_ns)};
    uint64_t digest = 0;
    for (size_t i = 0; i < SLEY_COUNT(words); i++)
        digest = sley_mix(digest, words[i]);
    return digest;
}

static void read_stamps(struct record *record, const struct sley_flight *flight)
{
    for (int i = 0; i < SLEY_FLIGHT_DEPTH; i++) {
        const struct sley_flight_entry *entry = &flight->ring[i];
        uint64_t number = atomic_load(&entry->number);
        record->ring[i].entered_ns = atomic_load(&entry->entered_ns);
        for (int w = 0; w < SLEY_STAMP_WORDS; w++)
            record->ring[i].stamp[w] = atomic_load(&entry->stamp[w]);
        record->ring[i].number = atomic_load(&entry->number) == number ? number : 0;
    }
    uint64_t number = atomic_load(&flight->refusal_number);
    for (size_t i = 0; number != 0 && i < sizeof record->refusal; i++)
        record->refusal[i] = atomic_load(&flight->refusal[i]);
    record->refusal_number = atomic_load(&flight->refusal_number) == number ? number : 0;
}

void sley_mirror_send_record(sley_comm *comm, int peer, int rank, bool brief)
{
    struct sley_member *member = sley_comm_member(comm, rank);
    const struct sley_flight *flight = &member->flight;
    /* The state is read first, so that all which a rank did before it went comes with it. */
    struct record record = {.rank = rank, .taken_ns = sley_now_ns()};
    record.state = sley_member_probe(member);
    record.excused = atomic_load(&member->excused);
    record.finished = atomic_load(&flight->finished);
    record.entered = atomic_load(&flight->entered);
    record.endless = atomic_load(&flight->endless);
    record.polled_ns = atomic_load(&flight->polled_ns);
    record.awaited = atomic_load(&flight->awaited);
    record.in_messages = atomic_load(&flight->in_messages);
    sley_seat_read(&record.seat, &member->seat);
    if (!brief)
        read_stamps(&record, flight);
    for (int i = 0; !brief && i < SLEY_VIGIL_WORDS; i++)
        record.vigil[i] = atomic_load(vigil_word(member, i));
    sley_notice_send(comm, peer, SLEY_NOTICE_RECORD, &record, brief ? BRIEF_BYTES : sizeof record);
}

void sley_mirror_note_clock(const sley_comm *comm, int rank, int64_t their_ns)
{
    struct sley_remote_member *host = sley_mirror_host(comm, comm->hosts->host_of[rank]);
    int64_t now = sley_now_ns();
    int64_t at = atomic_exchange(&host->shift_at_ns, now);
    int64_t shift = now - their_ns;
    if (at != 0)
        shift = sley_min(shift, atomic_load(&host->shift_ns) + (now - at) / DRIFT);
    atomic_store(&host->shift_ns, shift);
}

int64_t sley_mirror_time(const sley_comm *comm, int rank, int64_t their_ns)
{
    const struct sley_remote_member *host = sley_mirror_host(comm, comm->hosts->host_of[rank]);
    return their_ns == 0 ? 0 : their_ns + atomic_load(&host->shift_ns);
}

/* As the rank itself writes them: see flight.c. */
static void write_stamps(const sley_comm *comm, const struct record *record)
{
    struct sley_flight *flight = &sley_comm_member(comm, record->rank)->flight;
    for (int i = 0; i < SLEY_FLIGHT_DEPTH; i++) {
        struct sley_flight_entry *entry = &flight->ring[i];
        if (record->ring[i].number <= atomic_load(&entry->number))
            continue;
        atomic_store(&entry->number, 0);
        atomic_store(&entry->entered_ns,
                     sley_mirror_time(comm, record->rank, record->ring[i].entered_ns));
        for (int w = 0; w < SLEY_STAMP_WORDS; w++)
            atomic_store(&entry->stamp[w], record->ring[i].stamp[w]);
        atomic_store(&entry->number, record->ring[i].number);
    }
    if (record->refusal_number > atomic_load(&flight->refusal_number)) {
        atomic_store(&flight->refusal_number, 0);
        for (size_t i = 0; i < sizeof record->refusal; i++)
            atomic_store(&flight->refusal[i], record->refusal[i]);
        atomic_store(&flight->refusal_number, record->refusal_number);
    }
}

static void write_flight(const sley_comm *comm, const struct record *record)
{
    struct sley_member *member = sley_comm_member(comm, record->rank);
    struct sley_flight *flight = &member->flight;
    if (record->taken_ns <= atomic_load(&member->network.taken_ns))
        return;
    atomic_store(&member->network.taken_ns, record->taken_ns);
    write_stamps(comm, record);
    for (int i = 0; i < SLEY_VIGIL_WORDS; i++) {
        _Atomic int64_t *word = vigil_word(member, i);
        bool is_time = word == &member->vigil.polled_ns || word == &member->vigil.since_ns;
        atomic_store(word, is_time ? sley_mirror_time(comm, record->rank, record->vigil[i])
                                   : record->vigil[i]);
    }
    atomic_store(&flight->entered, record->entered);
    atomic_store(&flight->finished, record->finished);
    atomic_store(&flight->endless, record->endless);
    atomic_store(&flight->awaited, record->awaited);
    atomic_store(&flight->in_messages, record->in_messages);
    atomic_store(&flight->polled_ns, sley_mirror_time(comm, record->rank, record->polled_ns));
}

static void write_seat(const sley_comm *comm, struct record *record)
{
    struct sley_member *member = sley_comm_member(comm, record->rank);
    struct sley_seat_copy *seat = &record->seat;
    bool later = seat->since_ns > seat->verdict_ns;
    /* A verdict is dated once, since the shift between the clocks moves. */
    bool is_new = seat->verdict_ns > atomic_load(&member->network.verdict_as_sent);
    if (is_new)
        atomic_store(&member->network.verdict_as_sent, seat->verdict_ns);
    seat->verdict_ns = is_new ? sley_mirror_time(comm, record->rank, seat->verdict_ns) : 0;
    /* A call that came after a verdict must not seem to have come before it. */
    seat->since_ns = later ? sley_now_ns()
                           : sley_max(seat->verdict_ns, atomic_load(&member->seat.verdict_ns)) - 1;
    if (record->taken_ns > atomic_load(&member->network.seat_taken_ns))
        atomic_store(&member->network.seat_taken_ns, record->taken_ns);
    else
        seat->mark = 0;
    sley_seat_mirror(comm, record->rank, seat);
}

void sley_ring_local_bells(const sley_comm *comm)
{
    int host = comm->hosts->host_of[comm->rank];
    for (int i = 0; i < sley_host_size(comm->hosts, host); i++)
        sley_bell_ring(&sley_comm_member(comm, sley_host_rank(comm->hosts, host, i))->bell);
}

static void set_gone(const sley_comm *comm, int rank, int32_t state, enum sley_loss loss)
{
    struct sley_member *member = sley_comm_member(comm, rank);
    if (atomic_load(&member->state) != SLEY_MEMBER_PRESENT)
        return;
    atomic_store(&member->network.gone_ns, sley_now_ns());
    atomic_store(&member->network.loss, loss);
    atomic_compare_exchange_strong(&member->state, &(int32_t){SLEY_MEMBER_PRESENT}, state);
    sley_ring_local_bells(comm);
}

void sley_mirror_lose(sley_comm *comm, int rank, enum sley_loss loss)
{
    set_gone(comm, rank, SLEY_MEMBER_DEAD, loss);
}

void sley_mirror_part(sley_comm *comm, int rank)
{
    set_gone(comm, rank, SLEY_MEMBER_LEFT, SLEY_LOSS_NONE);
}

/* Two local ranks may hear of one remote rank at once. Writing takes a microsecond. */
static bool try_claim(void *arg)
{
    _Atomic int64_t *claim_ns = arg;
    int64_t seen = atomic_load(claim_ns);
    int64_t now = sley_now_ns();
    return (seen == 0 || now - seen > CLAIM_NS) &&
           atomic_compare_exchange_strong(claim_ns, &seen, now);
}

void sley_mirror_hear_record(sley_comm *comm, int from, const void *data, size_t bytes)
{
    struct record record;
    bool brief = bytes == BRIEF_BYTES;
    if (!sley_read_exactly(&record, brief ? BRIEF_BYTES : sizeof record, data, bytes) ||
        record.rank < 0 || record.rank >= comm->size || record.awaited < 0 ||
        record.awaited >= comm->size ||
        comm->hosts->host_of[record.rank] != comm->hosts->host_of[from])
        return;
    struct sley_member *member = sley_comm_member(comm, record.rank);
    sley_mirror_note_clock(comm, from, record.taken_ns);
    sley_wait(&(struct sley_wait){
        .ready = try_claim, .arg = &member->network.claim_ns, .patience = SLEY_WAIT_YIELD});
    if (!brief)
        write_flight(comm, &record);
    write_seat(comm, &record);
    atomic_store(&member->network.claim_ns, 0);
    if (!brief && record.excused)
        atomic_store(&member->excused, true);
    if (!brief && (record.state == SLEY_MEMBER_LEFT || record.state == SLEY_MEMBER_DEAD))
        set_gone(comm, record.rank, record.state, SLEY_LOSS_NONE);
}

struct failure {
    int32_t author;
    sley_status status;
    struct sley_rankset ranks;
    char message[MAX_FAILURE_TEXT];
};

_Static_assert(sizeof(struct failure) <= SLEY_MAX_NOTICE, "a failure is one notice");

void sley_mirror_send_failure(sley_comm *comm, int peer)
{
    uint32_t by = atomic_load(&comm->control->failed_by);
    if (by == 0)
        return;
    const struct sley_error *error = &sley_comm_member(comm, (int)by - 1)->error;
    struct failure failure = {(int32_t)by - 1, error->status, error->ranks, ""};
    memcpy(failure.message, error->message, strnlen(error->message, MAX_FAILURE_TEXT - 1));
    sley_notice_send(comm, peer, SLEY_NOTICE_FAILURE, &failure, sizeof failure);
}

void sley_mirror_hear_failure(sley_comm *comm, int from, const void *data, size_t bytes)
{
    (void)from;
    struct failure failure;
    if (!sley_read_exactly(&failure, sizeof failure, data, bytes) || failure.author < 0 ||
        failure.author >= comm->size || !sley_comm_is_remote(comm, failure.author) ||
        failure.status == SLEY_OK || atomic_load(&comm->control->failed_by) != 0)
        return;
    sley_fail(failure.status, "%.*s", MAX_FAILURE_TEXT, failure.message);
    sley_error_last()->ranks = failure.ranks;
    sley_control_offer(comm->control, failure.author);
}
