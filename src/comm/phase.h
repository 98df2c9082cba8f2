/* A handle's way from its making to its end. Private to this layer. */
#ifndef SLEY_COMM_PHASE_H
#define SLEY_COMM_PHASE_H

#include "comm/config.h"

/* A new handle, which is starting. However start-up goes, sley_comm_free() takes it. */
sley_status sley_comm_create(sley_comm **comm, const struct sley_config *config, int rank,
                             int size);

/* The one teardown. It waits for the rank's queued work, and keeps the last error. */
void sley_comm_free(sley_comm *comm);

/* Run `work` on a thread of its own, which sley_comm_free() joins. */
sley_status sley_comm_background(sley_comm *comm, const char *name, void *(*work)(void *),
                                 void *arg);

/* Move on to `phase`, unless the handle is being destroyed, and wake whoever waits for that. */
void sley_comm_advance(sley_comm *comm, enum sley_phase phase);

/* Wait until no init or finalize is in progress, or until the timeout. */
void sley_comm_await_phase(const sley_comm *comm, int64_t timeout_us);

/* Fail the communicator as aborted by this rank. It must have a control block. */
sley_status sley_comm_fail_aborted(sley_comm *comm);

/* Refuse what is not a handle of this process, in whatever phase. */
sley_status sley_comm_check_handle(const sley_comm *comm);

/* Refuse that, and a handle whose start-up has not ended well. */
sley_status sley_comm_check_started(const sley_comm *comm);

/* Whether `comm`, which may be any pointer, is a handle here or in a forebear of this process. */
bool sley_comm_exists(const sley_comm *comm);

/* Walk this process's handles from null to null, under sley_handles_lock(). */
sley_comm *sley_comm_next(const sley_comm *comm);

/* Whether it exists and start-up ended well, so that its control block can be read. */
static inline bool sley_comm_has_started(const sley_comm *comm)
{
    if (!sley_comm_exists(comm))
        return false;
    enum sley_phase phase = atomic_load(&comm->phase);
    return phase >= SLEY_PHASE_READY && phase < SLEY_PHASE_GONE;
}

#endif
