/* Finding the fastest way to do an allreduce of each size, by trying them. */
#ifndef SLEY_TOOL_TUNE_CONTEST_H
#define SLEY_TOOL_TUNE_CONTEST_H

#include <sley/sley.h>

#define CONTEST_MAX_SIZES 16
#define CONTEST_LEAST_BYTES 256
#define CONTEST_FACTOR 4

struct contest {
    int64_t most_bytes;
    double seconds; /* for each comparison */

    /* The results. */
    int threads; /* of the rank that has most */
    int sizes;
    struct winner {
        int64_t bytes;
        sley_choice choice; /* with zeros where the planner's own way was not beaten */
    } winners[CONTEST_MAX_SIZES];
};

/* The body of each rank. Rank 0 prints the winners, and writes them to the struct contest, which is
 * memory that forked processes share. */
sley_status contest_run(sley_comm *comm, void *contest);

#endif
