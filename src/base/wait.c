#include "base/wait.h"

#include "base/util.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define SPINS_PER_CLOCK_READ 64
#define SPIN_NS 20000
/* Waking a sleeper costs some 50 us, so a rank with a core of its own stays awake long enough for
 * that to be a few per cent of the wait. */
#define ALONE_YIELD_NS 2000000
#define CROWDED_YIELD_NS 300000
/* A yield that takes this long has fed a busy thread a whole time slice, which a sleeper would have
 * cut short when woken. The thread then does without yields: briefly at first, in case it was
 * chance, and for longer each time that it happens again at once. */
#define COSTLY_YIELD_NS 1000000
#define FIRST_BAN_NS 2000000
#define LAST_BAN_NS 256000000
/* A waiter that loses this much time was suspended, by Ctrl-Z or with its virtual machine. It is
 * less than would make the peers that were suspended with it look stalled. */
#define SUSPENDED_NS 200000000
/* Sleeps between polls double from the first length to the last. The last bounds how late a death
 * is noticed, and what a long wait costs. */
#define FIRST_SLEEP_NS 1000000
#define LAST_SLEEP_NS 32000000

static _Thread_local void (*on_waking)(void);

void sley_wait_on_waking(void (*fn)(void))
{
    on_waking = fn;
}

void sley_wait_woke(void)
{
    if (on_waking)
        on_waking();
}

int64_t sley_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static void relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb"); /* most cores take "yield" for a no-op */
#endif
}

void sley_bell_wake(struct sley_bell *bell)
{
    atomic_fetch_add(&bell->rings, 1);
    syscall(SYS_futex, &bell->rings, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

static int64_t deadline_of(const struct sley_wait *wait)
{
    bool limited = wait->timeout_us > 0 && wait->timeout_us < (INT64_MAX - wait->started_ns) / 1000;
    return limited ? wait->started_ns + wait->timeout_us * 1000 : INT64_MAX;
}

static _Atomic(const struct sley_wait_hooks *) network;

void sley_wait_serve_network(const struct sley_wait_hooks *hooks)
{
    atomic_store(&network, hooks);
}

static bool look(const struct sley_wait *wait)
{
    if (wait->ready(wait->arg))
        return true;
    if (!(wait->patience & SLEY_WAIT_NETWORK))
        return false;
    atomic_load(&network)->drive();
    return wait->ready(wait->arg);
}

static bool spin_once(const struct sley_wait *wait)
{
    if (wait->patience & SLEY_WAIT_NETWORK)
        return look(wait);
    for (int i = 0; i < SPINS_PER_CLOCK_READ; i++) {
        if (wait->ready(wait->arg))
            return true;
        relax();
    }
    return false;
}

/* Offer the core, unless that has lately proved costly. */
static bool try_yield(int64_t now)
{
    static _Thread_local int64_t ban_ns, banned_until;
    if (now < banned_until)
        return false;
    sched_yield();
    int64_t after = sley_now_ns();
    if (after - now > COSTLY_YIELD_NS) {
        bool again = now - banned_until < sley_max(ban_ns, after - now);
        ban_ns = again ? sley_min(4 * ban_ns, LAST_BAN_NS) : FIRST_BAN_NS;
        banned_until = after + ban_ns;
    }
    return true;
}

/* Keep the core, or offer it, for as long as the wait's patience allows. */
static bool stay_awake(const struct sley_wait *wait, int64_t now, bool *noted)
{
    if (sley_local_patience(wait->patience) == SLEY_WAIT_SLEEP)
        return false;
    bool alone = sley_local_patience(wait->patience) == SLEY_WAIT_SPIN;
    int64_t spin_until = alone ? now + SPIN_NS : now;
    int64_t until = sley_min(deadline_of(wait), now + (alone ? ALONE_YIELD_NS : CROWDED_YIELD_NS));
    for (; now < until; now = sley_now_ns()) {
        /* A yield may not return for a while. */
        if (!*noted && (now >= spin_until || now - wait->began_ns >= SLEY_NOTABLE_NS)) {
            *noted = true;
            wait->notable(wait->arg, wait->started_ns);
        }
        if (now >= spin_until && !try_yield(now))
            return false;
        if (now < spin_until ? spin_once(wait) : look(wait))
            return true;
    }
    return false;
}

static void sleep_on(struct sley_bell *bell, uint32_t rings, int64_t ns)
{
    struct timespec length = {.tv_sec = ns / 1000000000, .tv_nsec = ns % 1000000000};
    syscall(SYS_futex, &bell->rings, FUTEX_WAIT, rings, &length, NULL, 0);
}

/* `due` is when the waiter expected to be here. */
static sley_status sleep_until_ready(struct sley_wait *wait, struct sley_bell *bell, int64_t due)
{
    bool polls = wait->poll || !wait->bell || on_waking;
    for (int64_t slice = FIRST_SLEEP_NS;; slice = sley_min(2 * slice, LAST_SLEEP_NS)) {
        /* Read before the condition: a ring after this makes the futex return at once. */
        uint32_t rings = atomic_load(&bell->rings);
        if (wait->ready(wait->arg))
            return SLEY_OK;
        sley_status st = wait->poll ? wait->poll(wait->arg) : SLEY_OK;
        int64_t now = sley_now_ns();
        /* Its peers were probably suspended with it, so that time does not count against them. */
        if (wait->poll && now - due > SUSPENDED_NS)
            wait->started_ns += now - due;
        if (st == SLEY_OK && wait->slow) {
            wait->slow(wait->arg, wait->started_ns);
            now = sley_now_ns();
        }
        int64_t left = deadline_of(wait) - now;
        if (st == SLEY_OK && left <= 0)
            st = SLEY_ETIMEDOUT;
        /* A peer may do its part and leave between the look at the condition and the poll. */
        if (st != SLEY_OK)
            return wait->ready(wait->arg) ? SLEY_OK : st;
        due = now + (polls ? sley_min(slice, left) : left);
        sleep_on(bell, rings, due - now);
        sley_wait_woke();
    }
}

sley_status sley_wait(struct sley_wait *wait)
{
    if (wait->patience == SLEY_WAIT_SPIN ? spin_once(wait) : look(wait))
        return SLEY_OK;
    int64_t now = sley_now_ns();
    if (wait->started_ns == 0)
        wait->started_ns = now;
    wait->began_ns = now;
    bool noted = !wait->notable;
    if (stay_awake(wait, now, &noted))
        return SLEY_OK;
    if (!noted)
        wait->notable(wait->arg, wait->started_ns);

    if (wait->patience & SLEY_WAIT_NETWORK)
        atomic_load(&network)->hand_over();
    struct sley_bell silent = {0};
    struct sley_bell *bell = wait->bell ? wait->bell : &silent;
    atomic_fetch_add(&bell->sleepers, 1);
    sley_status st = sleep_until_ready(wait, bell, now);
    atomic_fetch_sub(&bell->sleepers, 1);
    return st;
}

struct count_wait {
    _Atomic uint64_t *counter;
    uint64_t target;
};

static bool counter_reached(void *arg)
{
    const struct count_wait *wait = arg;
    return atomic_load(wait->counter) >= wait->target;
}

void sley_wait_counter(_Atomic uint64_t *counter, uint64_t target, struct sley_bell *bell,
                       enum sley_patience patience)
{
    struct count_wait count = {counter, target};
    sley_wait(&(struct sley_wait){
        .ready = counter_reached, .arg = &count, .bell = bell, .patience = patience});
}
