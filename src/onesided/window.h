/* A user's window, as the rest of this layer sees it. */
#ifndef SLEY_ONESIDED_WINDOW_H
#define SLEY_ONESIDED_WINDOW_H

#include "onesided/region.h"

#include <sley/window.h>

struct sley_window {
    struct sley_region region;
    size_t bytes;
    uint64_t number; /* counts the communicator's windows from 1 */
    sley_window *next;
};

#endif
