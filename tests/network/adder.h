/* What the test plug-in shows to the test that has had Sley load it. */
#ifndef TEST_NETWORK_ADDER_H
#define TEST_NETWORK_ADDER_H

#include <stdatomic.h>

struct adder_state {
    atomic_int sums, abandoned;
    atomic_long bytes, messages; /* that were sent */
    atomic_bool broken;          /* set by the test */
};

#ifdef ADDER
#include "support/ranks.h"

#include <dlfcn.h>

static inline struct adder_state *adder_state(void)
{
    struct adder_state *state = dlsym(dlopen(ADDER, RTLD_NOW | RTLD_NOLOAD), "adder");
    CHECK(state);
    return state;
}
#endif

#endif
