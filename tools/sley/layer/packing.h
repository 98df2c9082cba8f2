/* The format of packed weights, as --weights and --block choose it. */
#ifndef SLEY_TOOL_LAYER_PACKING_H
#define SLEY_TOOL_LAYER_PACKING_H

#include "cli.h"

/* The choices of --weights, in the order of sley_weights_format. */
#define PACKING_CHOICES "packed|plain|lossless|int8|int4"

/* A zeroed one is the library's default. */
struct packing {
    sley_weights_format format;
    int64_t block; /* as in sley_weights_options */
};

struct flag packing_weights_flag(int *choice);
struct flag packing_block_flag(const char **text);

/* From what those flags received: 0 and null if they were absent. Exits after a mistake. */
struct packing packing_of(int choice, const char *block);

const char *packing_name(sley_weights_format format);

sley_weights_options packing_options(const struct packing *packing);

/* How far rounding may move an element of x, as a share of the largest in its row. It is 0 for
 * the formats that round nothing. */
double packing_x_error(const struct packing *packing);

/* Write the values that a [K,N] `weight` stands for once it is packed into the fp32 `dst`. Columns
 * are rounded one by one, so a few of a matrix get the values that they have in the whole. */
sley_status packing_round(const sley_tensor *dst, const sley_tensor *weight,
                          const struct packing *packing);

/* What `bytes` come to for each of so many weights; 0 if there are none. */
static inline double packing_bits(size_t bytes, int64_t weights)
{
    return weights ? 8 * (double)bytes / (double)weights : 0;
}

#endif
