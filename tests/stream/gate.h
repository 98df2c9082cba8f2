/* Callbacks that the stream tests share. */
#ifndef TEST_STREAM_GATE_H
#define TEST_STREAM_GATE_H

#include "support/ranks.h"

#include <stdatomic.h>

/* Holds its stream until the atomic_bool at `open` is true. */
sley_status gate(void *open, bool cancelled);

struct tally {
    atomic_int ran;
    atomic_int cancelled;
};

/* Counts its calls in a struct tally. */
sley_status count(void *tally, bool cancelled);

/* Fails with SLEY_ETIMEDOUT and the text `message`. */
sley_status time_out(void *message, bool cancelled);

/* A cmocka fixture: `*state` is a stream. */
int make_stream(void **state);
int destroy_stream(void **state);

#define STREAM_TEST(test) cmocka_unit_test_setup_teardown(test, make_stream, destroy_stream)

#endif
