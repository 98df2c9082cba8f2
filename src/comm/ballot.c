#include "comm/ballot.h"

#include "comm/call.h"
#include "comm/notice.h"

struct cast {
    uint64_t flag, word;
};

static void drop_in_box(const sley_comm *comm, int rank, struct cast cast)
{
    struct sley_member *member = sley_comm_member(comm, rank);
    struct sley_ballot *ballot = &member->ballots.slots[(cast.flag >> 32) % 2];
    ballot->word = cast.word;
    /* Paired with the load in sley_call_await(): whoever sees the flag sees the word. */
    atomic_store(&ballot->flag, cast.flag);
    sley_bell_ring(&member->bell);
}

void sley_ballot_hear(sley_comm *comm, int from, const void *data, size_t bytes)
{
    struct cast cast;
    if (sley_read_exactly(&cast, sizeof cast, data, bytes))
        drop_in_box(comm, from, cast);
}

/* One rank of each host takes it for all. That one is in the same ballot, so it is there. */
static void send_to_hosts(sley_comm *comm, struct cast cast)
{
    const struct sley_hosts *hosts = comm->hosts;
    for (int host = 0; comm->news && host < hosts->count; host++) {
        int peer =
            sley_host_rank(hosts, host, hosts->local_of[comm->rank] % sley_host_size(hosts, host));
        if (sley_comm_is_remote(comm, peer))
            sley_notice_send(comm, peer, SLEY_NOTICE_BALLOT, &cast, sizeof cast);
    }
}

sley_status sley_ballot(const struct sley_call *call, uint64_t *words, uint64_t word)
{
    sley_comm *comm = call->comm;
    uint32_t step = ++comm->ballots;
    struct cast cast = {sley_call_flag(call, step), word};
    drop_in_box(comm, comm->rank, cast);
    send_to_hosts(comm, cast);

    int64_t since_ns = 0;
    for (int r = 0; r < comm->size; r++) {
        struct sley_member *member = sley_comm_member(comm, r);
        struct sley_ballot *ballot = &member->ballots.slots[step % 2];
        sley_status st = sley_call_await(call, r, &ballot->flag, step, r, &since_ns);
        if (st != SLEY_OK)
            return st;
        if (words)
            words[r] = ballot->word;
    }
    return SLEY_OK;
}
