/* Small allreduces that follow one another in a group are packed, and go as one. */
#include "collective/allreduce/merge.h"

#include <string.h>

/* The most that goes as one. */
#define MERGED_BYTES 16384
#define MERGED_CALLS 64

static struct sley_span span_of(const void *data, int64_t bytes)
{
    return (struct sley_span){(uintptr_t)data, (uintptr_t)data + bytes};
}

static bool can_join(const struct sley_allreduce *merged, void *const *jobs, size_t index)
{
    const struct sley_allreduce *job = jobs[index];
    for (size_t i = 0; i < index; i++) {
        const struct sley_allreduce *earlier = jobs[i];
        if (sley_spans_overlap(span_of(job->src, job->bytes),
                               span_of(earlier->dst, earlier->bytes)))
            return false;
    }
    return job->dtype == merged->dtype && job->op == merged->op &&
           merged->bytes + job->bytes <= MERGED_BYTES;
}

/* Merge and run as many of the `*count` jobs as go with the first, and say how many that was. */
static sley_status run_merged(sley_comm *comm, void *const *jobs, size_t *count, bool cancelled)
{
    _Alignas(SLEY_LINE) char packed[MERGED_BYTES];
    struct sley_allreduce merged = *(const struct sley_allreduce *)jobs[0];
    struct sley_stamp *stamp = &merged.request.stamp;
    merged.src = merged.dst = packed;
    merged.bytes = 0;
    merged.count = 0;
    size_t taken = 0;
    for (; taken < *count && taken < MERGED_CALLS && can_join(&merged, jobs, taken); taken++) {
        const struct sley_allreduce *job = jobs[taken];
        memcpy(packed + merged.bytes, job->src, job->bytes);
        merged.bytes += job->bytes;
        merged.count += job->count;
        if (taken > 0)
            stamp->detail = sley_mix(stamp->detail, job->count);
    }
    *count = taken;
    stamp->count = merged.count;
    stamp->groups = taken > 1 ? (uint32_t)taken : 0;
    sley_status st = sley_allreduce_run(comm, &merged, cancelled);
    for (size_t i = 0, offset = 0; st == SLEY_OK && i < taken; i++) {
        const struct sley_allreduce *job = jobs[i];
        memcpy(job->dst, packed + offset, job->bytes);
        offset += job->bytes;
    }
    return st;
}

static sley_status run_small_ones(sley_comm *comm, void *const *jobs, size_t count, bool cancelled)
{
    sley_status st = SLEY_OK;
    for (size_t first = 0, taken; (st == SLEY_OK || cancelled) && first < count; first += taken) {
        taken = count - first;
        st = run_merged(comm, jobs + first, &taken, cancelled);
    }
    return st;
}

const struct sley_batch sley_allreduce_merger = {run_small_ones, .last = false};
