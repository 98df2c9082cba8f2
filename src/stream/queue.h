/* A bounded queue of tasks with payloads of any size, for one writer and one reader at a time.
 *
 * A position counts the bytes that have ever passed through, so it only grows. */
#ifndef SLEY_STREAM_QUEUE_H
#define SLEY_STREAM_QUEUE_H

#include "base/util.h"
#include "stream/submit.h"

#include <stdalign.h>
#include <stdatomic.h>

#define SLEY_QUEUE_MIN_BYTES (INT64_C(1) << 20)

struct sley_queue_entry {
    sley_task_fn *task; /* null in the filler that skips to the ring's start */
    uint64_t end;       /* the position after this entry */
    max_align_t payload[];
};

struct sley_queue {
    unsigned char *ring;
    uint64_t capacity;
    alignas(SLEY_APART) _Atomic uint64_t head; /* the end of the published entries */
    uint64_t reserved;                         /* where the head will be after the next publish */
    alignas(SLEY_APART) _Atomic uint64_t tail; /* the end of the finished ones */
};

sley_status sley_queue_init(struct sley_queue *queue, int64_t bytes);
void sley_queue_free(struct sley_queue *queue);

/* Writer: start an entry and return its payload. With no room, returns null and gives the position
 * that the tail must first reach. */
void *sley_queue_reserve(struct sley_queue *queue, sley_task_fn *task, size_t bytes,
                         uint64_t *tail_needed);

/* Writer: show that entry to the reader. Returns false if an earlier one is still unfinished:
 * whoever finishes that will see this one. */
bool sley_queue_publish(struct sley_queue *queue);

/* Reader: the oldest entry, or null. It lasts until sley_queue_pop(). */
struct sley_queue_entry *sley_queue_peek(struct sley_queue *queue);

/* Reader: finish that entry, and return the new tail. */
uint64_t sley_queue_pop(struct sley_queue *queue, const struct sley_queue_entry *entry);

#endif
