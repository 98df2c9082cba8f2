/* What the ranks know of each other's GPUs. */
#ifndef SLEY_DEVICE_FACTS_H
#define SLEY_DEVICE_FACTS_H

#include "device/attachment.h"

/* Fill in the card's `facts` and `process`. */
sley_status sley_card_describe(struct sley_card *card, int device);

static inline bool sley_same_process(const struct sley_attachment *self, int a, int b)
{
    return self->cards[a].process == self->cards[b].process;
}

bool sley_same_gpu(const struct sley_attachment *self, int a, int b);

/* The ranks on the GPU of `rank`. */
int sley_gpu_sharers(const struct sley_attachment *self, int rank);

/* This rank's, as sley_cuda_info has it. */
int sley_gpu_clique(const struct sley_attachment *self);

/* Bind this thread to the rank's share of the CPUs near its GPU. */
sley_status sley_gpu_bind(const struct sley_attachment *self);

#endif
