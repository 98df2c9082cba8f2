/* Which job a rank belongs to, from a unique id or from a launcher's environment. */
#ifndef SLEY_TRANSPORT_JOB_H
#define SLEY_TRANSPORT_JOB_H

#include "transport/root.h"

#include <sley/comm.h>

/* Covers start-up's messages, those between hosts, and the layout of the segment. */
#define SLEY_PROTOCOL 1

struct sley_job {
    uint64_t name;     /* names the meeting place, and anyone on the host can see it */
    uint64_t token[2]; /* shown only to a process of the same user, or to the root */
    struct sley_root root;
};

/* A new job, whose name is not 0. */
sley_status sley_job_create(struct sley_job *job);

/* A job that only those who know `parent`'s token can work out, one for each pair of numbers. */
struct sley_job sley_job_derive(const struct sley_job *parent, uint64_t first, uint64_t second);

sley_status sley_job_from_id(struct sley_job *job, const sley_unique_id *id);

/* An id does not say whether its `size` ranks are all in one host, but a launcher may. */
enum sley_spread sley_job_spread(int size);

/* Without a launcher this gives rank 0 of 1. */
sley_status sley_job_from_env(struct sley_job *job, int *rank, int *size);

#endif
