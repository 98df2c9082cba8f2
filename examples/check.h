/* How the examples stop at a failed call or a wrong result. */
#ifndef EXAMPLE_CHECK_H
#define EXAMPLE_CHECK_H

#include <sley/sley.h>

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

static inline void fail(const char *message)
{
    fprintf(stderr, "%s\n", message);
    exit(EXIT_FAILURE);
}

static inline void check(sley_status status)
{
    if (status != SLEY_OK)
        fail(sley_last_error());
}

static inline void expect(bool right)
{
    if (!right)
        fail("the result is wrong");
}

#endif
