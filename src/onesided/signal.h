/* A caller's signals, as the rest of this layer checks them. */
#ifndef SLEY_ONESIDED_SIGNAL_H
#define SLEY_ONESIDED_SIGNAL_H

#include "onesided/window.h"

/* SLEY_EINVAL, saying what is wrong with the place of those signals. */
sley_status sley_signal_refuse(const sley_window *window, uintptr_t address, size_t bytes);

sley_status sley_signal_op_check(sley_signal_op op);
sley_status sley_compare_check(sley_compare compare);

/* Refuse a bad window, or `count` signals in a row that are misaligned or not in this rank's copy
 * of it. */
static inline sley_status sley_signal_check(const sley_window *window, const int64_t *signals,
                                            int64_t count)
{
    sley_status st = sley_window_check(window);
    uintptr_t address = (uintptr_t)signals;
    size_t bytes = count * sizeof *signals;
    if (st != SLEY_OK ||
        (address % sizeof *signals == 0 && sley_window_holds(window, address, bytes)))
        return st;
    return sley_signal_refuse(window, address, bytes);
}

#endif
