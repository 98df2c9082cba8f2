/* The allreduce algorithms. All give the same bits. */
#ifndef SLEY_COLLECTIVE_ALLREDUCE_H
#define SLEY_COLLECTIVE_ALLREDUCE_H

#include "onesided/exchange.h"

#include <sley/collective.h>

struct sley_allreduce {
    void *dst;
    const void *src;
    size_t count;
    int64_t bytes;
    sley_dtype dtype;
    sley_op op;
};

/* Every rank posts its whole input, which fits one piece, and reduces all of them itself. */
sley_status sley_allreduce_one_shot(const struct sley_call *call, const struct sley_allreduce *job);

/* Reduce-scatter and allgather, pipelined over chunks of any number. */
sley_status sley_allreduce_two_shot(const struct sley_call *call, const struct sley_allreduce *job);

#endif
