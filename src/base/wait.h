/* The one wait: spin briefly, yield, then sleep on a futex. No other loop in Sley waits. */
#ifndef SLEY_BASE_WAIT_H
#define SLEY_BASE_WAIT_H

#include <sley/core.h>

#include <stdatomic.h>

/* What sleepers sleep on. Zeroed memory is a valid bell, in shared memory too. */
struct sley_bell {
    _Atomic uint32_t rings;
    _Atomic uint32_t sleepers;
};

/* How long a waiter keeps its core. */
enum sley_patience {
    SLEY_WAIT_SPIN,  /* the other side has a core of its own */
    SLEY_WAIT_YIELD, /* threads outnumber cores: the other side may need this one */
    SLEY_WAIT_SLEEP, /* nothing is expected soon */
    /* Added to one of those: what is awaited may come from another host, so the waiter moves the
     * network while it is awake. */
    SLEY_WAIT_NETWORK = 4
};

/* The same patience, for a wait that the network has no part in. */
static inline enum sley_patience sley_local_patience(enum sley_patience patience)
{
    return patience & ~SLEY_WAIT_NETWORK;
}

struct sley_wait_hooks {
    void (*drive)(void);     /* move the network a little, unless another thread is */
    void (*hand_over)(void); /* the waiter is going to sleep */
};

/* The network calls this before any wait has SLEY_WAIT_NETWORK. */
void sley_wait_serve_network(const struct sley_wait_hooks *hooks);

#define SLEY_NOTABLE_NS 10000

struct sley_wait {
    /* Whether the wait is over. Its loads must be sequentially consistent (the default). */
    bool (*ready)(void *arg);
    /* Optional; called every few milliseconds once the wait has turned slow, and whenever the
     * bell has rung in vain. A failure ends the wait. Without it, a sleeper never wakes unasked. */
    sley_status (*poll)(void *arg);
    /* Optional; called after each poll that did not fail. It cannot end the wait. */
    void (*slow)(void *arg, int64_t started_ns);
    /* Optional; called once, when this wait has lasted SLEY_NOTABLE_NS or gives up its core. */
    void (*notable)(void *arg, int64_t started_ns);
    void *arg;
    /* Rung by whoever makes `ready` true. With none, a sleeper looks again at each poll. */
    struct sley_bell *bell;
    enum sley_patience patience;
    int64_t timeout_us; /* zero or negative: no limit */
    /* Zero at first. Set when the wait first has to wait, and kept, so that several waits through
     * one struct share a deadline. */
    int64_t started_ns;
    /* Set when this one wait first has to wait; left alone if it ends within a microsecond or so.
     */
    int64_t began_ns;
};

/* Returns SLEY_OK once `ready` holds, the poll's failure, or SLEY_ETIMEDOUT. The caller, who knows
 * what was awaited, writes the message for a timeout. */
sley_status sley_wait(struct sley_wait *wait);

/* Have this thread call `fn`, if not null, after each sleep in a wait, and keep its sleeps short.
 */
void sley_wait_on_waking(void (*fn)(void));

/* Call that function now: for a thread that has slept on sockets instead. */
void sley_wait_woke(void);

/* Wake the bell's sleepers, whether or not there are any. */
void sley_bell_wake(struct sley_bell *bell);

/* Call after a sequentially consistent store or read-modify-write has made a condition true. That
 * write and this load pair with the sleeper's increment and its call of `ready`: one side sees the
 * other, so no wake-up is lost. */
static inline void sley_bell_ring(struct sley_bell *bell)
{
    if (atomic_load(&bell->sleepers) != 0)
        sley_bell_wake(bell);
}

/* Wait, with no limit, until `*counter` has reached `target`: for threads of one process. */
void sley_wait_counter(_Atomic uint64_t *counter, uint64_t target, struct sley_bell *bell,
                       enum sley_patience patience);

/* The monotonic clock, which the processes of a host share. */
int64_t sley_now_ns(void);

#endif
