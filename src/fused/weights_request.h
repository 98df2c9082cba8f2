/* The arguments of sley_weights_pack(), checked, with the defaults filled in. */
#ifndef SLEY_FUSED_WEIGHTS_REQUEST_H
#define SLEY_FUSED_WEIGHTS_REQUEST_H

#include "kernel/quantise.h"

struct sley_packing {
    const sley_tensor *weight;
    int groups;
    sley_weights_options options;
    bool gated;
    sley_dtype dtype; /* of x */
    int64_t block;    /* rows that share a scale, which may be more than K; 0 if none do */
};

sley_status sley_packing_read(struct sley_packing *request, const sley_tensor *weight, int groups,
                              const sley_weights_options *options);

/* Matrix `index`, counting all the gates and then the up projections. */
struct sley_quantise_source sley_packing_source(const struct sley_packing *request, int index);

/* What a message calls that matrix. */
void sley_packing_name(const struct sley_packing *request, int index, char *name, size_t size);

#endif
