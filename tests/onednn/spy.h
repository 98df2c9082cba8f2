/* Stands between Sley and a real oneDNN, to count its calls and to make it misbehave. A program
 * that has this is linked with --wrap=sley_module_symbol, and multiplies on one thread. */
#ifndef TEST_ONEDNN_SPY_H
#define TEST_ONEDNN_SPY_H

#include <sley/tensor.h>

struct spy {
    long primitives, executions; /* made so far */

    int major;            /* if not 0, the version that it claims */
    unsigned cpu_runtime; /* likewise */
    bool cannot_create;   /* making a primitive fails */
    long failing_call;    /* the value of `executions` at which one fails */
    bool idle;            /* a matmul succeeds and does nothing */

    /* Pretend that AMX takes this type, and that there is no code for any other. oneDNN's reorder
     * widens the operands from the layout that Sley described, and its fp32 matmul does the rest.
     */
    sley_dtype amx;
};

extern struct spy spy;

#endif
