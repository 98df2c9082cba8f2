#include "gate.h"

sley_status gate(void *open, bool cancelled)
{
    while (!cancelled && !atomic_load((atomic_bool *)open))
        sleep_seconds(0.0005);
    return SLEY_OK;
}

sley_status count(void *tally, bool cancelled)
{
    struct tally *counts = tally;
    atomic_fetch_add(cancelled ? &counts->cancelled : &counts->ran, 1);
    return SLEY_OK;
}

sley_status time_out(void *message, bool cancelled)
{
    (void)cancelled;
    return sley_fail(SLEY_ETIMEDOUT, "%s", (const char *)message);
}

int make_stream(void **state)
{
    sley_stream *stream = NULL;
    sley_stream_options smallest = {.size = sizeof smallest, .queue_bytes = 1 << 20};
    CHECK_OK(sley_stream_create(&stream, &smallest));
    *state = stream;
    return 0;
}

int destroy_stream(void **state)
{
    sley_stream_destroy(*state);
    return 0;
}
