#include "stream/queue.h"

#include "base/error.h"

#include <errno.h>
#include <sys/mman.h>

/* An empty queue that has come this far starts over, so a stream that keeps up stays in the same
 * few pages. */
#define WARM_BYTES (INT64_C(64) * 1024)

_Static_assert(2 * (sizeof(struct sley_queue_entry) + SLEY_STREAM_MAX_PAYLOAD) <=
                   SLEY_QUEUE_MIN_BYTES,
               "an empty ring must hold the largest entry and the filler before it");

sley_status sley_queue_init(struct sley_queue *queue, int64_t bytes)
{
    size_t capacity = (size_t)sley_round_up(bytes, SLEY_LINE);
    void *ring = mmap(NULL, capacity, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (ring == MAP_FAILED)
        return sley_fail_errno(errno, "cannot map %zu bytes for a stream's queue", capacity);
    /* A huge page each would cost a thousand streams gigabytes. */
    madvise(ring, capacity, MADV_NOHUGEPAGE);
    *queue = (struct sley_queue){.ring = ring, .capacity = capacity};
    return SLEY_OK;
}

void sley_queue_free(struct sley_queue *queue)
{
    munmap(queue->ring, queue->capacity);
}

static struct sley_queue_entry *entry_at(const struct sley_queue *queue, uint64_t position)
{
    return (struct sley_queue_entry *)(queue->ring + position % queue->capacity);
}

static void *write_entry(struct sley_queue *queue, sley_task_fn *task, uint64_t start, uint64_t end)
{
    struct sley_queue_entry *entry = entry_at(queue, start);
    entry->task = task;
    entry->end = end;
    return entry->payload;
}

void *sley_queue_reserve(struct sley_queue *queue, sley_task_fn *task, size_t bytes,
                         uint64_t *tail_needed)
{
    int64_t size = sley_round_up((int64_t)(sizeof(struct sley_queue_entry) + bytes), SLEY_LINE);
    uint64_t head = atomic_load(&queue->head);
    uint64_t tail = atomic_load(&queue->tail);
    int64_t offset = (int64_t)(head % queue->capacity);
    int64_t left = (int64_t)queue->capacity - offset;
    bool start_over = size > left || (head == tail && offset >= sley_max(size, WARM_BYTES));
    uint64_t start = start_over ? head + left : head;
    if (start + size - tail > queue->capacity) {
        *tail_needed = start + size - queue->capacity;
        return NULL;
    }
    if (start_over)
        write_entry(queue, NULL, head, start);
    queue->reserved = start + size;
    return write_entry(queue, task, start, start + size);
}

bool sley_queue_publish(struct sley_queue *queue)
{
    /* Pairs with the load in sley_queue_peek(): a reader that sees it sees the payload. */
    uint64_t earlier = atomic_exchange(&queue->head, queue->reserved);
    return atomic_load(&queue->tail) >= earlier;
}

struct sley_queue_entry *sley_queue_peek(struct sley_queue *queue)
{
    uint64_t tail = atomic_load(&queue->tail);
    return tail == atomic_load(&queue->head) ? NULL : entry_at(queue, tail);
}

uint64_t sley_queue_pop(struct sley_queue *queue, const struct sley_queue_entry *entry)
{
    uint64_t end = entry->end;
    /* Whoever sees this also sees what the task did, and may reuse the entry's bytes. */
    atomic_store(&queue->tail, end);
    return end;
}
