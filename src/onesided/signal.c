/* The public calls on signals: their checks, and their way onto a stream. */
#include "onesided/signal.h"

#include "base/options.h"
#include "onesided/condition.h"
#include "onesided/move.h"

#include <inttypes.h>

sley_status sley_signal_refuse(const sley_window *window, uintptr_t address, size_t bytes)
{
    if (address == 0)
        return sley_fail_null("the signal");
    if (address % sizeof(int64_t) != 0)
        return sley_fail(SLEY_EINVAL, "the signal is misaligned: it needs 8 bytes");
    return sley_window_check_span(window, (struct sley_span){address, address + bytes},
                                  "the signal");
}

sley_status sley_signal_op_check(sley_signal_op op)
{
    if (op != SLEY_SIGNAL_SET && op != SLEY_SIGNAL_ADD)
        return sley_fail(SLEY_EINVAL, "op is %d, which is not a sley_signal_op", (int)op);
    return SLEY_OK;
}

struct notice {
    int peer;
    bool add;
    int64_t offset, value;
};

static inline sley_status check_notice(struct notice *notice, const sley_window *window,
                                       const int64_t *signal, sley_signal_op op, int64_t value,
                                       int peer)
{
    sley_status st = sley_signal_check(window, signal, 1);
    if (st != SLEY_OK)
        return st;
    *notice = (struct notice){peer, op == SLEY_SIGNAL_ADD,
                              sley_window_offset(window, (uintptr_t)signal), value};
    return sley_window_has_rank(window, peer) ? sley_signal_op_check(op)
                                              : sley_window_fail_rank(window, peer, "peer");
}

static sley_status run_notice(sley_window *window, void *arg)
{
    const struct notice *notice = arg;
    return sley_region_signal(&window->region, notice->peer, notice->offset, notice->value,
                              notice->add);
}

sley_status sley_signal(sley_window *window, int64_t *signal, sley_signal_op op, int64_t value,
                        int peer, sley_stream *stream)
{
    if (sley_stream_backend(stream))
        return sley_window_access(
            window, stream,
            (struct sley_access_request){
                .signals = true, .peer = peer, .signal = signal, .op = op, .value = value});
    struct notice notice;
    sley_status st = check_notice(&notice, window, signal, op, value, peer);
    if (st != SLEY_OK)
        return st;
    return sley_window_submit(window, stream, run_notice, &notice, sizeof notice);
}

struct delivery {
    struct sley_move move;
    struct notice notice;
};

static sley_status run_delivery(sley_window *window, void *arg)
{
    struct delivery *delivery = arg;
    sley_status st = sley_move_run(&delivery->move);
    return st == SLEY_OK ? run_notice(window, &delivery->notice) : st;
}

sley_status sley_put_signal(sley_window *window, const sley_tensor *dst, const sley_tensor *src,
                            int64_t *signal, sley_signal_op op, int64_t value, int peer,
                            sley_stream *stream)
{
    if (sley_stream_backend(stream))
        return sley_window_access(window, stream,
                                  (struct sley_access_request){.puts = true,
                                                               .signals = true,
                                                               .dst = dst,
                                                               .src = src,
                                                               .peer = peer,
                                                               .signal = signal,
                                                               .op = op,
                                                               .value = value});
    struct delivery delivery;
    sley_status st = sley_move_check(&delivery.move, window, SLEY_MOVE_PUT, dst, src, peer);
    if (st == SLEY_OK)
        st = check_notice(&delivery.notice, window, signal, op, value, peer);
    if (st != SLEY_OK)
        return st;
    return sley_window_submit(window, stream, run_delivery, &delivery, sizeof delivery);
}

sley_status sley_signal_read(sley_window *window, int64_t *value, const int64_t *signal)
{
    sley_status st = sley_signal_check(window, signal, 1);
    if (st != SLEY_OK)
        return st;
    if (!value)
        return sley_fail_null("value");
    *value = atomic_load((_Atomic int64_t *)signal);
    return SLEY_OK;
}

sley_status sley_compare_check(sley_compare compare)
{
    if ((unsigned)compare > SLEY_LE)
        return sley_fail(SLEY_EINVAL, "compare is %d, which is not a sley_compare", (int)compare);
    return SLEY_OK;
}

static inline sley_status check_one(struct sley_condition *condition, const sley_window *window,
                                    const int64_t *signal, sley_compare compare, int64_t value,
                                    const int *from)
{
    sley_status st = sley_signal_check(window, signal, 1);
    if (st != SLEY_OK)
        return st;
    *condition = (struct sley_condition){.region = &window->region,
                                         .first = signal,
                                         .count = 1,
                                         .from = from,
                                         .compare = compare,
                                         .value = value};
    if (*from != SLEY_ANY_RANK && !sley_window_has_rank(window, *from))
        return sley_window_fail_rank(window, *from, "from");
    return sley_compare_check(compare);
}

static sley_status check_senders(const sley_window *window, const int *from, int64_t count,
                                 bool any)
{
    int64_t awaited = count;
    for (int64_t i = 0; from && i < count; i++) {
        awaited -= from[i] == SLEY_NO_RANK;
        if (from[i] < SLEY_NO_RANK || from[i] >= window->region.comm->size) {
            char name[32] = "";
            sley_append(name, sizeof name, "from[%" PRId64 "]", i);
            return sley_window_fail_rank(window, from[i], name);
        }
    }
    if (any && awaited == 0)
        return sley_fail(SLEY_EINVAL, "there is no signal to wait for");
    return SLEY_OK;
}

/* `condition` comes with the caller's arguments, and leaves complete. */
static sley_status check_many(struct sley_condition *condition, const sley_window *window)
{
    const sley_tensor *view = condition->view;
    sley_status st = sley_window_check(window);
    if (st == SLEY_OK)
        st = sley_move_check_remote(window, view, "signals", true);
    if (st != SLEY_OK)
        return st;
    if (view->dtype != SLEY_I64)
        return sley_fail(SLEY_EINVAL, "signals are %s; they must be int64",
                         sley_dtype_name(view->dtype));
    condition->region = &window->region;
    condition->first = view->data;
    condition->count = sley_tensor_count(view, view->ndim);
    if (condition->count > 0)
        st = sley_signal_check(window, view->data, 1);
    if (st == SLEY_OK)
        st = check_senders(window, condition->from, condition->count, condition->any);
    return st == SLEY_OK ? sley_compare_check(condition->compare) : st;
}

/* A wait on a stream, with copies of the arguments that do not last. */
struct queued_wait {
    struct sley_condition condition;
    int64_t timeout_us;
    sley_tensor view;
    int from;
};

static sley_status run_wait(sley_window *window, void *arg)
{
    (void)window;
    struct queued_wait *wait = arg;
    if (wait->condition.view)
        wait->condition.view = &wait->view;
    else
        wait->condition.from = &wait->from;
    return sley_condition_wait(&wait->condition, wait->timeout_us);
}

static sley_status submit_wait(sley_window *window, struct sley_condition *condition,
                               int64_t timeout_us, sley_stream *stream)
{
    sley_status st = sley_timeout_check(timeout_us);
    if (st != SLEY_OK)
        return st;
    if (!stream)
        return sley_condition_wait(condition, timeout_us);
    struct queued_wait wait = {.condition = *condition, .timeout_us = timeout_us};
    if (condition->view)
        wait.view = *condition->view;
    else
        wait.from = *condition->from;
    return sley_window_enqueue(window, stream, run_wait, &wait, sizeof wait);
}

sley_status sley_signal_wait(sley_window *window, const int64_t *signal, sley_compare compare,
                             int64_t value, int from, int64_t timeout_us, sley_stream *stream)
{
    if (sley_stream_backend(stream))
        return sley_window_access(window, stream,
                                  (struct sley_access_request){.waits = true,
                                                               .peer = from,
                                                               .signal = signal,
                                                               .compare = compare,
                                                               .value = value,
                                                               .timeout_us = timeout_us});
    struct sley_condition condition;
    sley_status st = check_one(&condition, window, signal, compare, value, &from);
    return st == SLEY_OK ? submit_wait(window, &condition, timeout_us, stream) : st;
}

sley_status sley_signal_test(sley_window *window, const int64_t *signal, sley_compare compare,
                             int64_t value, int from)
{
    struct sley_condition condition;
    sley_status st = check_one(&condition, window, signal, compare, value, &from);
    return st == SLEY_OK ? sley_condition_test(&condition) : st;
}

sley_status sley_signal_wait_all(sley_window *window, const sley_tensor *signals,
                                 sley_compare compare, int64_t value, const int *from,
                                 int64_t timeout_us, sley_stream *stream)
{
    struct sley_condition all = {.view = signals, .from = from, .compare = compare, .value = value};
    sley_status st = check_many(&all, window);
    return st == SLEY_OK ? submit_wait(window, &all, timeout_us, stream) : st;
}

sley_status sley_signal_test_all(sley_window *window, const sley_tensor *signals,
                                 sley_compare compare, int64_t value, const int *from)
{
    struct sley_condition all = {.view = signals, .from = from, .compare = compare, .value = value};
    sley_status st = check_many(&all, window);
    return st == SLEY_OK ? sley_condition_test(&all) : st;
}

sley_status sley_signal_wait_any(sley_window *window, int64_t *index, const sley_tensor *signals,
                                 sley_compare compare, int64_t value, const int *from,
                                 int64_t timeout_us)
{
    if (!index)
        return sley_fail_null("index");
    struct sley_condition any = {
        .view = signals, .from = from, .compare = compare, .value = value, .any = true};
    sley_status st = check_many(&any, window);
    if (st == SLEY_OK)
        st = submit_wait(window, &any, timeout_us, NULL);
    if (st == SLEY_OK)
        *index = any.index;
    return st;
}

sley_status sley_signal_test_any(sley_window *window, int64_t *index, const sley_tensor *signals,
                                 sley_compare compare, int64_t value, const int *from)
{
    if (!index)
        return sley_fail_null("index");
    struct sley_condition any = {
        .view = signals, .from = from, .compare = compare, .value = value, .any = true};
    sley_status st = check_many(&any, window);
    if (st == SLEY_OK)
        st = sley_condition_test(&any);
    if (st == SLEY_OK)
        *index = any.index;
    return st;
}
