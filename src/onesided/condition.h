/* Waiting for a comparison to hold on a rank's own signals, and saying whose fault it is when it
 * cannot. Nothing here checks its arguments. Any thread may call. */
#ifndef SLEY_ONESIDED_CONDITION_H
#define SLEY_ONESIDED_CONDITION_H

#include "onesided/region.h"

#include <sley/signal.h>

struct sley_condition {
    const struct sley_region *region;
    const int64_t *first; /* in this rank's copy */
    int64_t count;
    const sley_tensor *view; /* how the signals lie; null if they are in a row */
    const int *from;         /* each one's sender, as in <sley/signal.h>; may be null */
    sley_compare compare;
    int64_t value;
    bool any; /* one signal is enough */
    /* Starts as 0. For "all", the signals before this have been seen to hold; for "any", this is
     * the one that holds, once one does. */
    int64_t index;
};

/* SLEY_OK if it holds, SLEY_EPENDING if it still may, or why it never will. */
sley_status sley_condition_test(struct sley_condition *condition);

/* Fails as sley_signal_wait() does. */
sley_status sley_condition_wait(struct sley_condition *condition, int64_t timeout_us);

#endif
