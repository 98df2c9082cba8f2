/* The progress thread, and how waiters take its place. */
#include "transport/node_parts.h"

#include "base/error.h"
#include "base/thread.h"
#include "base/util.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

/* While waiters move the network, the progress thread naps on a timer, which they keep putting
 * off by this much. Were it to sleep on the plug-in's descriptor, every message would wake it for
 * nothing; and each time that it wakes, it takes a waiter's core for longer than a message does. */
#define NAP_NS 2000000

void sley_node_wake_thread(void)
{
    int alarm = atomic_load(&sley_node.alarm);
    if (alarm != 0)
        eventfd_write(alarm - 1, 1);
}

void sley_node_hurry(void)
{
    atomic_store(&sley_node.hurried, true);
    sley_node_wake_thread();
}

static void prolong_nap(void)
{
    int64_t until = sley_now_ns() + NAP_NS;
    if (until - atomic_load(&sley_node.nap_until_ns) < NAP_NS * 3 / 4)
        return;
    struct itimerspec once = {.it_value = {until / 1000000000, until % 1000000000}};
    if (timerfd_settime(sley_node.timer, TFD_TIMER_ABSTIME, &once, NULL) == 0)
        atomic_store(&sley_node.nap_until_ns, until);
    /* A message that a waiter takes first wakes the thread only inside the kernel, so it would
     * never learn of the nap. */
    if (!atomic_load(&sley_node.napping))
        sley_node_wake_thread();
}

static void drive(void)
{
    if (atomic_load(&sley_node.contenders) != 0 || pthread_mutex_trylock(&sley_node.lock) != 0)
        return;
    if (sley_node.net && !sley_node.in_callback) {
        prolong_nap();
        sley_links_progress();
    }
    pthread_mutex_unlock(&sley_node.lock);
}

static void hand_over(void)
{
    atomic_store(&sley_node.nap_until_ns, 0);
    if (atomic_load(&sley_node.napping))
        sley_node_wake_thread();
}

/* One round of the progress thread. Returns how long it may sleep, in milliseconds. */
static int tend(int64_t *tick_ns)
{
    int64_t now = sley_now_ns();
    if (atomic_exchange(&sley_node.hurried, false) || now >= *tick_ns) {
        *tick_ns = now + SLEY_TICK_NS;
        for (struct sley_port *port = sley_node.ports; port; port = port->next)
            port->tick(port);
    }
    if (!atomic_load(&sley_node.napping) &&
        (sley_links_progress() || !sley_node.plugin->arm(sley_node.net)))
        return 0;
    return (int)sley_div_up(*tick_ns - now, 1000000);
}

static void *progress_main(void *arg)
{
    (void)arg;
    struct pollfd watched[2] = {{.fd = atomic_load(&sley_node.alarm) - 1, .events = POLLIN},
                                {.events = POLLIN}};
    for (int64_t tick_ns = 0; !atomic_load(&sley_node.closing);) {
        /* In this order, so that hand_over() either is seen here or sees the nap. A timer that has
         * gone off stays readable until it is put off again. */
        atomic_store(&sley_node.napping, true);
        int64_t now = sley_now_ns();
        bool naps = now < atomic_load(&sley_node.nap_until_ns);
        atomic_store(&sley_node.napping, naps);
        int ms = (int)sley_div_up(tick_ns - now, 1000000);
        if (!naps || atomic_load(&sley_node.hurried) || now >= tick_ns) {
            sley_node_lock();
            ms = tend(&tick_ns);
            sley_node_unlock();
        }
        if (ms == 0 && atomic_load(&sley_node.contenders) != 0)
            sched_yield();
        watched[1].fd = naps ? sley_node.timer : (int)sley_node.facts.descriptor;
        if (ms > 0 && poll(watched, 2, ms) > 0 && watched[0].revents)
            eventfd_read(watched[0].fd, &(eventfd_t){0});
    }
    return NULL;
}

/* The eventfd is kept for good, since any thread may write to it at any time; so is the timer. */
sley_status sley_node_prepare_thread(void)
{
    if (atomic_load(&sley_node.alarm) == 0) {
        int alarm = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
        if (alarm < 0)
            return sley_fail_errno(errno, "cannot create an eventfd for the network's thread");
        sley_node.timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
        if (sley_node.timer < 0) {
            sley_status st =
                sley_fail_errno(errno, "cannot create a timer for the network's thread");
            close(alarm);
            return st;
        }
        atomic_store(&sley_node.alarm, alarm + 1);
    }
    static const struct sley_wait_hooks hooks = {drive, hand_over};
    sley_wait_serve_network(&hooks);
    return SLEY_OK;
}

sley_status sley_node_start_thread(void)
{
    atomic_store(&sley_node.closing, false);
    return sley_thread_start(&sley_node.thread, "sley-network", progress_main, NULL);
}

void sley_node_stop_thread(void)
{
    if (atomic_exchange(&sley_node.closing, true))
        return;
    sley_node_wake_thread();
    pthread_join(sley_node.thread, NULL);
}
