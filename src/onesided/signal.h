/* A caller's signals, as the rest of this layer checks them. */
#ifndef SLEY_ONESIDED_SIGNAL_H
#define SLEY_ONESIDED_SIGNAL_H

#include "onesided/window.h"

/* Refuse a bad window, or `count` signals in a row that are misaligned or not in this rank's copy
 * of it. */
sley_status sley_signal_check(const sley_window *window, const int64_t *signals, int64_t count);

#endif
