#include "transport/pull.h"

#include "base/util.h"

#include <sys/uio.h>

#define MOST_AT_ONCE (1 << 30) /* the system stops short at 2 GiB */

bool sley_pull(void *dst, const struct sley_pull *source, int64_t bytes)
{
    for (int64_t done = 0; done < bytes; done += MOST_AT_ONCE) {
        size_t length = (size_t)sley_min(bytes - done, MOST_AT_ONCE);
        uint64_t proof = ~source->proof;
        const struct iovec ours[] = {{&proof, sizeof proof}, {(char *)dst + done, length}};
        const struct iovec theirs[] = {{(void *)source->proof_at, sizeof proof},
                                       {(char *)source->data + done, length}};
        if (process_vm_readv(source->pid, ours, 2, theirs, 2, 0) !=
                (ssize_t)(sizeof proof + length) ||
            proof != source->proof)
            return false;
    }
    return true;
}
