/* Weights as arguments: arrays, or the handle of packed ones. */
#ifndef PYTHON_WEIGHTS_H
#define PYTHON_WEIGHTS_H

#include "call.h"

/* Arrays of `ndim` dimensions: one, a list of them, or a stack along a further first dimension. */
const sley_tensor *take_stack(struct call *call, const char *name, int ndim, int64_t *count);

/* The same, where the library reads one for each of `groups`. */
const sley_tensor *take_for_groups(struct call *call, const char *name, int ndim, int64_t groups);

/* Packed weights, if that is what the next argument is. They stay open as long as the work. */
struct handle *take_packed(struct call *call);

#endif
