/* One whole layer, y[g] = x[g] . weight[g] + bias[g], run with K split over the ranks. */
#ifndef SLEY_TOOL_LAYER_LAYER_H
#define SLEY_TOOL_LAYER_LAYER_H

#include "launch/launch.h"
#include "layer/packing.h"
#include "layer/reference.h"
#include "util.h"

#include <stdio.h>

struct layer {
    int groups;
    int64_t rows[SLEY_MAX_GROUPS];
    sley_tensor x;        /* [all the rows, K] */
    sley_tensor *weights; /* [K, N] for each group, in x's type */
    const float *bias;    /* [groups, N], or null */
};

struct layer_options {
    struct launch launch;
    struct packing packing;
    double seconds; /* for which the run is repeated, to time it */
    bool check;     /* compare with fp64 */
};

struct layer_result {
    sley_tensor y; /* [all the rows, N], dense, in x's type */
    int ranks;
    int threads; /* of all ranks */
    int runs;
    double ms;                  /* the median run's */
    sley_weights_format format; /* rank 0's */
    size_t weight_bytes;        /* of all ranks */
    bool checked, rounded;
    struct verdict verdict; /* against the weights as they were packed */
    struct verdict cost;    /* if they were rounded: against the weights as they were given */
};

/* Start the ranks and run the layer on prepacked weights. Returns as launch_processes() does.
 * y lies in `pool`. */
int layer_run(struct layer_result *result, struct pool *pool, const struct layer *layer,
              const struct layer_options *options);

/* Print the shape, the speed and the error. Fails if the error is past its bound. */
sley_status layer_report(FILE *out, const struct layer *layer, const struct layer_result *result);

#endif
