/* Sets of the small things that a program makes and later hands back, so that one which is stale or
 * foreign is refused. Any threads may use a set at once. */
#ifndef NCCL_RECORDS_H
#define NCCL_RECORDS_H

#include "error.h"

#include <pthread.h>

enum nccl_record_kind {
    NCCL_RECORD_OP,
    NCCL_RECORD_REGISTRATION,
    NCCL_RECORD_WINDOW,
    NCCL_RECORD_ALLOCATION
};

struct nccl_record {
    enum nccl_record_kind kind;
    uintptr_t key;
    void *data;
    size_t bytes;
    bool on_host;     /* for a registration or window */
    sley_dtype dtype; /* for an op, whose scalar is `value` if `data` is null */
    uint64_t value;
};

struct nccl_records {
    pthread_mutex_t lock;
    void *tree;
};

/* Add a copy of `record`. If its key is 0, it first gets one from ncclNumOps to ncclMaxRedOp that
 * the process has not used lately. */
sley_status nccl_records_add(struct nccl_records *records, struct nccl_record *record);

/* Fill in the record that has this kind and key, if there is one. Taking it also removes it. */
bool nccl_records_find(struct nccl_records *records, struct nccl_record *record);
bool nccl_records_take(struct nccl_records *records, struct nccl_record *record);

void nccl_records_destroy(struct nccl_records *records);

#endif
