#include "comm/bind.h"

#include "base/topology.h"

#include <sley/bind.h>

struct sley_place sley_comm_place(const sley_comm *comm)
{
    const struct sley_member *self = sley_comm_member(comm, comm->rank);
    if (self->place.ranks > 0)
        return self->place;
    struct sley_place place = {0};
    for (int r = 0; r < comm->size; r++) {
        bool same = sley_same_machine(comm->control, r, comm->rank) &&
                    CPU_EQUAL(&sley_comm_member(comm, r)->cpus.mask, &self->cpus.mask);
        place.rank += same && r < comm->rank;
        place.ranks += same;
    }
    return place;
}

sley_status sley_comm_bind(const sley_comm *comm)
{
    sley_status st = sley_comm_check(comm);
    if (st != SLEY_OK)
        return st;
    struct sley_place place = sley_comm_place(comm);
    return sley_bind_within(&sley_comm_member(comm, comm->rank)->cpus.mask, place.rank,
                            place.ranks);
}
