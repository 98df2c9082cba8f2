#include "records.h"

#include <search.h>
#include <stdatomic.h>
#include <stdlib.h>

static int compare(const void *left, const void *right)
{
    const struct nccl_record *a = left;
    const struct nccl_record *b = right;
    if (a->kind != b->kind)
        return (int)a->kind - (int)b->kind;
    return (a->key > b->key) - (a->key < b->key);
}

static uintptr_t next_key(void)
{
    static _Atomic uint64_t made;
    return ncclNumOps + atomic_fetch_add(&made, 1) % (ncclMaxRedOp - ncclNumOps);
}

sley_status nccl_records_add(struct nccl_records *records, struct nccl_record *record)
{
    struct nccl_record *copy = nccl_alloc(sizeof *copy);
    if (!copy)
        return SLEY_ENOMEM;
    pthread_mutex_lock(&records->lock);
    if (record->key == 0) {
        do {
            record->key = next_key();
        } while (tfind(record, &records->tree, compare));
    }
    *copy = *record;
    struct nccl_record **node = tsearch(copy, &records->tree, compare);
    if (!node || *node != copy)
        free(copy);
    pthread_mutex_unlock(&records->lock);
    return node ? SLEY_OK : sley_fail(SLEY_ENOMEM, "cannot allocate a node of a tree");
}

static bool look_up(struct nccl_records *records, struct nccl_record *record, bool remove)
{
    pthread_mutex_lock(&records->lock);
    struct nccl_record **node = tfind(record, &records->tree, compare);
    struct nccl_record *found = node ? *node : NULL;
    if (found)
        *record = *found;
    if (found && remove) {
        tdelete(record, &records->tree, compare);
        free(found);
    }
    pthread_mutex_unlock(&records->lock);
    return node != NULL;
}

bool nccl_records_find(struct nccl_records *records, struct nccl_record *record)
{
    return look_up(records, record, false);
}

bool nccl_records_take(struct nccl_records *records, struct nccl_record *record)
{
    return look_up(records, record, true);
}

void nccl_records_destroy(struct nccl_records *records)
{
    tdestroy(records->tree, free);
    pthread_mutex_destroy(&records->lock);
}
