/* Making a slot cheap for its writer to fill again.
 *
 * After a read, a cache line has a copy in two cores, and the next write must first cancel the
 * reader's. That costs several times as much as fetching a line that only one core holds. So a
 * rank that is the only reader of a post stores to each line when it is done, and is then the only
 * holder. Those stores drain while it goes on. */
#ifndef SLEY_COLLECTIVE_CLAIM_H
#define SLEY_COLLECTIVE_CLAIM_H

#include "base/util.h"
#include "kernel/bypass.h"

#include <stdbool.h>
#include <string.h>

/* Call before this rank's next post. It spoils the data. */
static inline void sley_claim_lines(const void *posted, int64_t bytes)
{
    char *lines = (char *)posted;
    for (int64_t i = 0; i < bytes; i += SLEY_LINE)
        lines[i] = 0;
}

/* Copy the data out, and claim its lines. If `streaming`, the copy is sley_bypass_copy(). */
static inline void sley_take_lines(void *dst, const void *posted, int64_t bytes, bool streaming)
{
    char *lines = (char *)posted;
    int64_t done = 0;
    /* In one pass, the claims overlap with the reads of later lines. */
    for (; !streaming && done + SLEY_LINE <= bytes; done += SLEY_LINE) {
        memcpy((char *)dst + done, lines + done, SLEY_LINE);
        lines[done] = 0;
    }
    if (streaming)
        sley_bypass_copy(dst, lines, bytes);
    else if (done < bytes)
        memcpy((char *)dst + done, lines + done, bytes - done);
    sley_claim_lines(lines + done, bytes - done);
}

#endif
