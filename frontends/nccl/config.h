/* NCCL's versioned structs. */
#ifndef NCCL_CONFIG_H
#define NCCL_CONFIG_H

#include "error.h"

/* What a communicator takes from an ncclConfig_t. Zero means the default. */
struct nccl_config {
    bool nonblocking;
    int blocks;
    char name[SLEY_MAX_NAME + 1];
};

/* A null `given` yields `parent`'s, but for the name, or the defaults if that is null too. */
sley_status nccl_config_read(struct nccl_config *config, const ncclConfig_t *given,
                             const struct nccl_config *parent);

/* Lay the caller's struct over the `bytes` at `known`, which hold the defaults. An older one leaves
 * the last members as they are, and a newer one's further members are ignored. */
sley_status nccl_struct_read(void *known, size_t bytes, const void *given, const char *initializer);

/* Refuse an ncclCollConfig_t that asks for more than tuning. */
sley_status nccl_call_config_check(const void *given);

#endif
