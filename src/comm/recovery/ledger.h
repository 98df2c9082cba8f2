/* Keeping a host's ledger in its control block, and telling the other hosts of it.
 *
 * The ledger is never changed in place. A rank writes the next version on a spare page of its own,
 * and makes it current with one compare-and-swap. So a rank that stops or dies at any point holds
 * nobody up, and one that wakes has written nothing that counts. */
#ifndef SLEY_COMM_RECOVERY_LEDGER_H
#define SLEY_COMM_RECOVERY_LEDGER_H

#include "base/wait.h"
#include "base/words.h"
#include "comm/recovery/agreement.h"

#include <sley/comm.h>

#include <pthread.h>

/* In the control block. */
struct sley_ledger_head {
    _Atomic uint64_t current; /* a count of versions, and whose page holds it; 0 at first */
    struct sley_bell bell;    /* rung at each change, and at an abort */
};

/* In a member's record. */
struct sley_ledger_pages {
    _Atomic uint64_t words[2][SLEY_WORDS_OF(struct sley_ledger)];
};

/* In a handle. */
struct sley_recovery {
    pthread_mutex_t pages_lock; /* between the caller and the thread that takes notices */
    bool has_successor;
    struct sley_lineage *lineage; /* null unless a shrink made it */
};

struct sley_site sley_comm_site(const sley_comm *comm);

/* Returns a number that changes whenever the ledger does. */
uint64_t sley_ledger_read(const sley_comm *comm, struct sley_ledger *ledger);

/* Called again if another rank changed the ledger meanwhile. */
typedef void sley_ledger_edit_fn(struct sley_ledger *ledger, struct sley_site site,
                                 const void *arg);

/* Apply `edit` atomically. `ledger` receives the result. Returns whether that is a change. */
bool sley_ledger_edit(sley_comm *comm, struct sley_ledger *ledger, sley_ledger_edit_fn *edit,
                      const void *arg);

/* Send `ledger` to one rank of every other host. Since that one may be stopped, each `attempt`
 * picks the next. */
void sley_ledger_spread(sley_comm *comm, const struct sley_ledger *ledger, int attempt);

/* The handler of that notice. */
void sley_ledger_hear(sley_comm *comm, int from, const void *data, size_t bytes);

#endif
