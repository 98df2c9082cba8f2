#include "comm/seat.h"

#include "comm/network/mirror.h"
#include "comm/watch/lag.h"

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

void sley_seat_mirror(const sley_comm *comm, int rank, const struct sley_seat_copy *copy)
{
    struct sley_seat *seat = &sley_comm_member(comm, rank)->seat;
    if (copy->verdict_ns != 0)
        sley_verdict_publish(comm, rank, &copy->verdict, copy->verdict_ns);
    uint64_t shown = atomic_load(&seat->mark);
    bool same_call = ((shown ^ copy->mark) & ~SLEY_MARK_PHASE) == 0;
    /* News that was under way when a leader here released the rank must not seat it again. */
    if (copy->mark == 0 || (same_call && ((shown & SLEY_MARK_PHASE) == SLEY_SEAT_IDLE ||
                                          (copy->mark & SLEY_MARK_PHASE) == SLEY_SEAT_WAITING)))
        return;
    if (!same_call) {
        atomic_store(&seat->mark, shown & ~SLEY_MARK_PHASE);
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

void sley_seat_release(sley_comm *comm, int rank, uint64_t mark, int64_t first_ns)
{
    struct sley_seat *seat = &sley_comm_member(comm, rank)->seat;
    struct release release = {atomic_load(&seat->mark), atomic_load(&seat->since_ns) - first_ns};
    bool remote = comm->news && sley_comm_is_remote(comm, rank);
    if ((release.mark & ~SLEY_MARK_COUNTER) != (mark & ~SLEY_MARK_COUNTER))
        return;
    if (!remote)
        sley_lag_charge(sley_lag_of(comm, rank, true), release.lag_ns);
    if (atomic_compare_exchange_strong(&seat->mark, &release.mark,
                                       release.mark & ~SLEY_MARK_PHASE) &&
        remote)
        sley_notice_send(comm, rank, SLEY_NOTICE_RELEASE, &release, sizeof release);
    sley_bell_ring(&sley_comm_member(comm, rank)->bell);
}

void sley_seat_hear_release(sley_comm *comm, int from, const void *data, size_t bytes)
{
    (void)from;
    struct sley_member *self = sley_comm_member(comm, comm->rank);
    struct release release;
    if (!sley_read_exactly(&release, sizeof release, data, bytes))
        return;
    sley_lag_charge(sley_lag_of(comm, comm->rank, true), release.lag_ns);
    if (atomic_compare_exchange_strong(&self->seat.mark, &release.mark,
                                       release.mark & ~SLEY_MARK_PHASE))
        sley_bell_ring(&self->bell);
}
