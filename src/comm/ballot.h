/* The control plane's own collective: every rank shows one word to all the others. It needs no
 * staging, so split and finalize spend no memory. */
#ifndef SLEY_COMM_BALLOT_H
#define SLEY_COMM_BALLOT_H

#include <sley/comm.h>

#include <stdatomic.h>

struct sley_call;

/* A rank's latest two. It casts one only after all have cast the one before, and so have read the
 * one before that. */
struct sley_ballot_box {
    struct sley_ballot {
        _Atomic uint64_t flag;
        uint64_t word;
    } slots[2];
};

/* `words`, if not null, receives every rank's. */
sley_status sley_ballot(const struct sley_call *call, uint64_t *words, uint64_t word);

/* The handler of SLEY_NOTICE_BALLOT. */
void sley_ballot_hear(sley_comm *comm, int from, const void *data, size_t bytes);

#endif
