#include "comm/ballot.h"

#include "comm/call.h"

sley_status sley_ballot(const struct sley_call *call, uint64_t *words, uint64_t word)
{
    sley_comm *comm = call->comm;
    uint32_t step = ++comm->ballots;
    struct sley_member *self = sley_comm_member(comm, comm->rank);
    self->ballots.slots[step % 2].word = word;
    /* Paired with the load in sley_call_await(): whoever sees the flag sees the word. */
    atomic_store(&self->ballots.slots[step % 2].flag, sley_call_flag(call, step));
    sley_bell_ring(&self->bell);

    int64_t since_ns = 0;
    for (int r = 0; r < comm->size; r++) {
        struct sley_member *member = sley_comm_member(comm, r);
        struct sley_ballot *ballot = &member->ballots.slots[step % 2];
        sley_status st = sley_call_await(call, r, &ballot->flag, step, &member->bell, &since_ns);
        if (st != SLEY_OK)
            return st;
        if (words)
            words[r] = ballot->word;
    }
    return SLEY_OK;
}
