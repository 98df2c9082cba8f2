/* Start ranks as processes, and watch over them until they end. */
#ifndef SLEY_TOOL_LAUNCH_LAUNCH_H
#define SLEY_TOOL_LAUNCH_LAUNCH_H

#include <sley/sley.h>

#define LAUNCH_GRACE_SECONDS 5

struct launch {
    int64_t ranks;
    int first_rank;    /* what messages call the first of them */
    sley_comm *joined; /* see launch_join() */
    bool no_bind;
    bool keep_going;       /* let the other ranks live when one fails */
    int64_t grace_seconds; /* from the signal that asks ranks to end, to SIGKILL */
};

/* Fork the ranks. Each exits with what `body` returns; unless that is 0, the last error says why.
 *
 * Returns 0, or the exit status of the first rank that failed, having said what happened to it. If
 * a signal interrupts the job, this process dies of it once the ranks are gone. The caller must
 * have no other threads. */
int launch_processes(const struct launch *launch, int (*body)(int rank, void *context),
                     void *context);

/* If a launcher started this process as one of several ranks, and -n was not given, join that job
 * and set `joined` and `ranks`. launch_communicator() then starts no process, and runs `body` here.
 * Exits after a failure. */
void launch_join(struct launch *launch);

/* Whether this process prints the results: all do but the later ranks of a job that was joined. */
bool launch_reports(const struct launch *launch);

/* launch_processes() for work of the command's own: each rank runs `body` in one new communicator.
 */
int launch_communicator(const struct launch *launch,
                        sley_status (*body)(sley_comm *comm, void *context), void *context);

#endif
