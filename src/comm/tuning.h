/* All that steers the planner. Rank 0 puts its own in the control block before the communicator
 * starts, so the ranks choose alike whatever their settings. */
#ifndef SLEY_COMM_TUNING_H
#define SLEY_COMM_TUNING_H

#include "comm/profile.h"

#include <limits.h>
#include <stdatomic.h>

struct sley_tuning {
    sley_choice forced; /* by the settings */
    bool deterministic;
    struct sley_profile profile;
    char tuner[PATH_MAX]; /* empty if there is no plug-in */

    /* Left until a plan needs them, since they take milliseconds to find. */
    atomic_bool caches_claimed; /* a rank is looking */
    _Atomic uint64_t caches;    /* a struct sley_caches, or 0 */
};

/* Fill in a zeroed `tuning` from this process's settings, for a communicator of `ranks`. */
sley_status sley_tuning_read(struct sley_tuning *tuning, int ranks);

/* A complete choice as one word of a stamp, and that word as text. */
uint64_t sley_choice_pack(const sley_choice *choice);
void sley_append_choice(char *text, size_t size, uint64_t packed);

#endif
