/* Going on without the dead: shrink a communicator to its survivors, and grow it again.
 *
 * Both make a successor with fresh memory, and leave the parent's handle for the caller to destroy,
 * before or after the child's. Windows and plans are not carried over. Both block, first wait for
 * the rank's queued operations, and end early if another thread calls sley_comm_abort() on the
 * parent. `options` are the child's, as in a split. */
#ifndef SLEY_RECOVERY_H
#define SLEY_RECOVERY_H

#include <sley/comm.h>

typedef enum sley_shrink_rule {
    /* The ranks that call agree on who is left, even if more die or stop meanwhile. However the
     * network is cut, at most one side gets a successor. So where the ranks span hosts, those left
     * must be more than half, or just half with the lowest rank among them. */
    SLEY_SHRINK_AGREE = 0,
    /* The caller names the ranks to keep, or to drop. Those that are kept all call, and name the
     * same ones; the others do not call. No majority is needed: it is the caller who answers for
     * there being one job. */
    SLEY_SHRINK_KEEP = 1,
    SLEY_SHRINK_DROP = 2
} sley_shrink_rule;

typedef struct sley_shrink_options {
    size_t size;  /* sizeof(sley_shrink_options) */
    int64_t rule; /* a sley_shrink_rule */
    /* For KEEP and DROP: ranks of the parent, in any order, each once. */
    const int *ranks;
    int64_t count;
    /* How long to wait for a rank that lives but does not call. An agreement then evicts it, and
     * the other rules fail. An agreement waits neither for the dead nor for the ranks that the
     * parent's failure blames for a timeout. Default: the child's timeout. */
    int64_t grace_us;
    /* A sley_switch, for KEEP and DROP. On: the parent stays as it is and nobody is evicted, so
     * this makes a subgroup, any number of times, without the other ranks. Default: off. */
    int64_t keep_parent;
} sley_shrink_options;

/* Make a communicator of the ranks that are left, numbered in their old order. The parent may have
 * failed or been aborted. If it has not, it fails now, which brings its other ranks out of their
 * calls. `shrink` may be null. A communicator has one successor: to lose more ranks, shrink that.
 * Errors name ranks of the parent.
 *
 * SLEY_EABORTED   the job has gone on without this rank, or the call was aborted.
 * SLEY_EPEER      too few are left to agree, and the caller may name the members instead; or a
 *                 rank that the caller named has gone.
 * SLEY_ETIMEDOUT  too few came, or a rank that the caller named did not. */
SLEY_API sley_status sley_comm_shrink(sley_comm **child, sley_comm *parent,
                                      const sley_shrink_options *shrink,
                                      const sley_comm_options *options);

/* As `rank` or `size` below: the number that the job began with. */
#define SLEY_AS_AT_FIRST (-1)

/* Make a communicator of all the parent's ranks and some newcomers, in which the caller is `rank`
 * of `size`. Newcomers call this too, with a null `parent`. All give the same `id`, a new one for
 * each attempt; or null, to meet as the launcher's job does in sley_comm_init_env().
 *
 * SLEY_AS_AT_FIRST gives a rank of the parent its first rank or size, as defined below, and a
 * newcomer those in the launcher's environment.
 *
 * A collective of `parent`, which must not have failed. If a newcomer dies or does not come, the
 * call fails on all ranks, naming the new rank, and the parent is unharmed. After success the child
 * is the job: the parent still takes operations, but has had its successor. */
SLEY_API sley_status sley_comm_grow(sley_comm **child, sley_comm *parent, const sley_unique_id *id,
                                    int rank, int size, const sley_comm_options *options);

/* The maps between old ranks and new. Any thread may call these, even after the parent has been
 * destroyed. They return -1 for a bad argument, and for a rank that has no counterpart. */

/* The inverse of sley_comm_parent_rank_of(), which gives -1 for a newcomer. */
SLEY_API int sley_comm_rank_from_parent(const sley_comm *comm, int parent_rank);

/* The same over any number of shrinks. The "first" communicator is the nearest forebear that no
 * shrink made, or else `comm` itself. */
SLEY_API int sley_comm_first_size(const sley_comm *comm);
SLEY_API int sley_comm_first_rank_of(const sley_comm *comm, int rank);
SLEY_API int sley_comm_rank_from_first(const sley_comm *comm, int first_rank);

/* Write those last two maps as CANN's `elasticInfo`. With W the first size, `count` is 4 + 2 W:
 *
 *   [0]          1 if ranks have been lost, else 0
 *   [1]          the ranks that are left
 *   [2], [3]     0; a caller with experts puts here the shared-expert ranks and the experts left
 *   [4 + r]      the rank that first rank r has now, or -1
 *   [4 + W + i]  the first rank of rank i, or -1 past the last */
SLEY_API sley_status sley_comm_elastic_info(const sley_comm *comm, int32_t *table, size_t count);

#endif
