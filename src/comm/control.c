#include "comm/control.h"

#include "comm/watch/dump.h"
#include "transport/segment.h"

#include <string.h>
#include <unistd.h>

int64_t sley_control_bytes(int size)
{
    return sley_round_up(sizeof(struct sley_control) + size * sizeof(struct sley_member),
                         SLEY_SEGMENT_UNIT);
}

sley_status sley_control_init(struct sley_control *control, int size, int transport)
{
    memcpy(control->magic, SLEY_CONTROL_MAGIC, sizeof control->magic);
    control->version = SLEY_CONTROL_VERSION;
    control->size = size;
    control->member_offset = offsetof(struct sley_control, members);
    control->member_bytes = sizeof(struct sley_member);
    control->transport = transport;
    gethostname(control->host, sizeof control->host - 1);
    return sley_job_create(&control->job);
}

static bool has_failed(void *arg)
{
    struct sley_control *control = arg;
    return atomic_load(&control->failed_by) != 0;
}

void sley_control_offer(struct sley_control *control, int rank)
{
    struct sley_member *self = &control->members[rank];
    if (atomic_exchange(&self->error_claimed, true))
        return;
    /* Written first and then chosen, so that a reader never sees half a message. */
    self->error = *sley_error_last();
    if (!atomic_compare_exchange_strong(&control->failed_by, &(uint32_t){0}, rank + 1))
        return;
    sley_bell_ring(&control->start_bell);
    for (uint32_t r = 0; r < control->size; r++)
        sley_bell_ring(&control->members[r].bell);
    if (atomic_load(&control->network.placed))
        sley_node_hurry();
}

sley_status sley_control_fail(struct sley_control *control, int rank)
{
    sley_control_offer(control, rank);
    /* Another thread of this rank may have claimed its record, and be about to commit. */
    sley_wait(
        &(struct sley_wait){.ready = has_failed, .arg = control, .patience = SLEY_WAIT_YIELD});
    sley_dump_failure(control, rank);
    return sley_control_status(control);
}

void sley_append_member(char *text, size_t size, const struct sley_control *control, int rank)
{
    sley_append(text, size, "rank %d (pid %d on %s)", rank, control->members[rank].pid,
                sley_member_hostname(control, rank));
}
